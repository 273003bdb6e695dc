// Runs a per-box kernel over every box and channel, forward or backward. See Note [Routes].
//
// A kernel sees one box and one Pack of channels. Its `tile` holds the box's bins in row-major
// order, a Pack each, and `work` is room for `workspace` more Packs.
#pragma once

#include <span>

#include "cpu/band.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class L>
struct RegionScratch {
  Buffer<L> band, tile, work;
};

// Calls pool(box, pixels, tile, work), and stores the tile in output[box]. L is the type of the
// arithmetic and `Stored` lists the dtypes that the input may have.
template <class L, class Stored, class Pool>
void pool_regions(const Pyramid& input, std::span<const Footprint> footprints, const Maps& output,
                  int64_t workspace, Pool pool) {
  constexpr int kBlock = kLanes<Block<L>>;
  const DType dtype = input.level[0].dtype;
  const bool can_read_in_place = contains(FloatsAndBytes{}, dtype);
  const Schedule schedule = Schedule::for_pooling(input, footprints, kBlock, can_read_in_place);

  const auto run_job = [&](int64_t index, RegionScratch<L>& scratch) {
    const Job& job = schedule.jobs[index];
    const Maps& maps = input.level[job.level];
    const int lanes = job.route == Route::kPlane ? 1 : kBlock;
    L* tile = scratch.tile.reserve(output.area() * lanes);
    L* work = scratch.work.reserve(workspace * lanes);
    const int64_t end = job.first_channel + job.channels;
    Band<Block<L>> band(maps, job.route == Route::kBand ? job : Job{}, scratch.band);

    for (size_t i = 0; i < job.boxes.size(); ++i) {
      const int64_t box = job.boxes[i], next_box = job.boxes[lesser(i + 1, job.boxes.size() - 1)];
      for (int64_t start = job.first_channel; start < end; start += lanes) {
        // In place, a partial last block would read past the pixel; it overlaps instead.
        const int64_t channel = job.route == Route::kInPlace ? lesser(start, end - lanes) : start;
        if (job.route == Route::kBand) {
          band.load_for(footprints[box]);
          pool(box, band.pixels(), tile, work);
        } else {
          with_type(Stored{}, dtype, [&]<class T>(T) {
            if (job.route == Route::kPlane) {
              pool(box, Pixels<T, L>::of(maps, job.image, channel), tile, work);
            } else if constexpr (contains(FloatsAndBytes{}, kDType<T>)) {
              pool(box, Pixels<T, Block<L>>::of(maps, job.image, channel), tile, work);
            }
          });
        }
        const int channels = static_cast<int>(lesser<int64_t>(lanes, end - start));
        deinterleave(tile + (start - channel), lanes,
                     Strip::of_image(output, box, start, channels, next_box));
      }
    }
  };
  parallel_jobs<RegionScratch<L>>(std::ssize(schedule.jobs), schedule.cycles, run_job);
}

// Calls spread(box, tile, pixels, rows, work), which adds the tile of pooled[box] onto those of
// its pixels that lie in `rows`. Writes all of `output`, which must be dense.
template <class L, class Spread>
void spread_regions(const Maps& pooled, std::span<const Footprint> footprints,
                    const Pyramid& output, int64_t workspace, Spread spread) {
  const Schedule schedule = Schedule::for_spreading(output, footprints, kLanes<Block<L>>);

  const auto run_job = [&]<class Pack>(Pack, const Job& job, RegionScratch<L>& scratch) {
    L* tile = scratch.tile.reserve(job.boxes.empty() ? 0 : pooled.area() * kLanes<Pack>);
    L* work = scratch.work.reserve(workspace * kLanes<Pack>);
    Band<Pack> band(output.level[job.level], job, scratch.band);
    for (size_t i = 0; i < job.boxes.size(); ++i) {
      const int64_t box = job.boxes[i], next_box = job.boxes[lesser(i + 1, job.boxes.size() - 1)];
      const Footprint& footprint = footprints[box];
      if (footprint.empty() || !footprint.rows.overlaps(job.rows)) continue;
      band.clear_for(footprint);
      const int channels = static_cast<int>(job.channels);
      interleave(Strip::of_image(pooled, box, job.first_channel, channels, next_box), tile,
                 kLanes<Pack>);
      spread(box, tile, band.pixels(), job.rows, work);
    }
    band.flush_above(job.rows.end);
  };
  parallel_jobs<RegionScratch<L>>(
      std::ssize(schedule.jobs), schedule.cycles, [&](int64_t index, RegionScratch<L>& scratch) {
        const Job& job = schedule.jobs[index];
        job.route == Route::kPlane ? run_job(L(), job, scratch) : run_job(Block<L>(), job, scratch);
      });
}

}  // namespace DETOPS_ISA
}  // namespace detops
