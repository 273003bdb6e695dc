// Runs a per-box kernel over every box and channel, forward or backward. See Note [Routes].
//
// A kernel sees one box and one Pack of channels. Its `tile` takes the box's bins in row-major
// order, a Pack each, and `work` is room for `workspace` more Packs.
#pragma once

#include <span>

#include "cpu/band.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc>
struct RegionScratch {
  Buffer<Acc> band, tile, work;
};

template <class Acc>
PackSizes pack_sizes(const Maps& pooled, int64_t workspace) {
  return {kLanes<Block<Acc>>, kLanes<Vec<Acc>>, sizeof(Acc), pooled.area() + workspace};
}

// Whether `lanes` elements from any pixel of `footprint` lie within the tensor's memory.
inline bool has_room(const Maps& maps, const Footprint& footprint, int lanes) {
  return maps.offset(footprint.image, lanes - 1, footprint.rows.end - 1,
                     footprint.columns.end - 1) <=
         maps.offset(maps.batch - 1, maps.channels - 1, maps.height - 1, maps.width - 1);
}

// Calls pool(box, pixels, tile, work), and stores the tile in output[box]. Acc is the type of the
// arithmetic and `Stored` lists the dtypes that the input may have.
template <class Acc, class Stored, Routes kRoutes = Routes{}, class Pool>
void pool_regions(const Pyramid& input, std::span<const Footprint> footprints, const Maps& output,
                  int64_t workspace, Pool pool) {
  const Schedule schedule =
      Schedule::for_forward(input, footprints, kRoutes, pack_sizes<Acc>(output, workspace));

  const auto run_job = [&](int64_t index, RegionScratch<Acc>& scratch) {
    const Job& job = schedule.jobs[index];
    const Maps& maps = input.level[job.level];
    const int64_t end = job.first_channel + job.channels;
    Band<Block<Acc>> band(maps, job.route == Route::kBand ? job : Job{}, scratch.band);

    for (size_t i = 0; i < job.boxes.size(); ++i) {
      const int64_t box = job.boxes[i], next_box = job.boxes[min_of(i + 1, job.boxes.size() - 1)];
      const Footprint& footprint = footprints[box];
      // Pools `pixels`, whose lanes from `first_lane` on are the channels from `channel` on.
      const auto pool_and_store = [&]<class Image>(const Image& pixels, int64_t channel,
                                                   int64_t first_lane = 0) DETOPS_OUTLINE {
        constexpr int kWidth = kLanes<typename Image::Pack>;
        Acc* tile = scratch.tile.reserve(output.area() * kWidth);
        pool(box, pixels, tile, scratch.work.reserve(workspace * kWidth));
        const int channels = static_cast<int>(min_of<int64_t>(kWidth, end - channel));
        deinterleave(tile + first_lane, kWidth,
                     Strip::of_image(output, box, channel, channels, next_box));
      };

      if (job.route == Route::kBand) {
        band.load_for(footprint);
        pool_and_store(band.pixels(), job.first_channel);
        continue;
      }
      with_type(Stored{}, maps.dtype, [&]<class T>(T) {
        if constexpr (kRoutes.direct == Route::kNarrow) {
          if (job.route == kRoutes.direct && has_room(maps, footprint, kLanes<Vec<Acc>>)) {
            return pool_and_store(Pixels<T, Vec<Acc>>::of(maps, job.image, 0), 0);
          }
        } else if (job.route == kRoutes.direct) {
          for (int64_t channel = job.first_channel; channel < end; channel += kLanes<Block<Acc>>) {
            // A partial last block would read past the pixel, so it overlaps the one before.
            const int64_t start = min_of(channel, end - kLanes<Block<Acc>>);
            pool_and_store(Pixels<T, Block<Acc>>::of(maps, job.image, start), channel,
                           channel - start);
          }
          return;
        }
        for (int64_t channel = job.first_channel; channel < end; ++channel) {
          pool_and_store(Pixels<T, Acc>::of(maps, job.image, channel), channel);
        }
      });
    }
  };
  parallel_jobs<RegionScratch<Acc>>(std::ssize(schedule.jobs), schedule.cycles, run_job);
}

// Reads the gradients in place if the strip already consists of Packs, and otherwise copies them to
// `tile`.
template <class Pack>
Gradients<Pack> gradients_of(const Strip& strip, Buffer<LaneOf<Pack>>& tile) {
  using Acc = LaneOf<Pack>;
  if (strip.first.dtype == kDType<Acc> && strip.channels == kLanes<Pack> &&
      (Scalar<Pack> || strip.channel_stride == 1)) {
    return {strip.first.as<Acc>(), strip.pixel_stride, strip.next};
  }
  interleave(strip, tile.reserve(strip.pixels * kLanes<Pack>), kLanes<Pack>);
  return {tile.data(), kLanes<Pack>, 0};
}

// Calls backward(box, gradients, pixels, rows, work), which adds the Gradients of pooled[box] onto
// those of its pixels that lie in `rows`. Writes all of `output`, which must be dense.
template <class Acc, class Backward>
void pool_regions_backward(const Maps& pooled, std::span<const Footprint> footprints,
                           const Pyramid& output, int64_t workspace, Backward backward) {
  const Schedule schedule =
      Schedule::for_backward(output, footprints, pack_sizes<Acc>(pooled, workspace));

  const auto run_job = [&]<class Pack>(Pack, const Job& job, RegionScratch<Acc>& scratch) {
    Acc* work = scratch.work.reserve(workspace * kLanes<Pack>);
    Band<Pack> band(output.level[job.level], job, scratch.band);
    for (size_t i = 0; i < job.boxes.size(); ++i) {
      const int64_t box = job.boxes[i], next_box = job.boxes[min_of(i + 1, job.boxes.size() - 1)];
      const Footprint& footprint = footprints[box];
      if (footprint.empty() || !footprint.rows.overlaps(job.rows)) continue;
      band.clear_for(footprint);
      const int channels = static_cast<int>(job.channels);
      const Strip bins = Strip::of_image(pooled, box, job.first_channel, channels, next_box);
      backward(box, gradients_of<Pack>(bins, scratch.tile), band.pixels(), job.rows, work);
    }
    band.flush_above(job.rows.end);
  };
  parallel_jobs<RegionScratch<Acc>>(std::ssize(schedule.jobs), schedule.cycles,
                                    [&](int64_t index, RegionScratch<Acc>& scratch) {
                                      const Job& job = schedule.jobs[index];
                                      if (job.route == Route::kPlane) {
                                        run_job(Acc(), job, scratch);
                                      } else {
                                        run_job(Block<Acc>(), job, scratch);
                                      }
                                    });
}

}  // namespace DETOPS_ISA
}  // namespace detops
