// Separable pooling between channels_last tensors. Channels are the innermost loop, so pixels are
// read whole and the output is written once. It sums as separable.cpp does, to the bit.
#include "cpu/interleave.h"
#include "cpu/radix_sort.h"
#include "cpu/separable.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

template <class T>
class RowPooler {
 public:
  using Acc = AccType<T>;
  using Out = SampledType<T>;

  ~RowPooler() { finish_streaming(); }

  void pool(const Maps& maps, int64_t image, const TapPlan<Acc>& plan, int bin_row,
            const Maps& output, Out* out, bool stream) {
    const auto row_taps = plan.taps_of_row(bin_row);
    Offset* rows = rows_.reserve(std::ssize(row_taps));
    Offset* columns = columns_.reserve(plan.depth);
    for (size_t i = 0; i < row_taps.size(); ++i) {
      rows[i] = {maps.offset(image, 0, row_taps[i].index), row_taps[i].weight};
    }

    const auto pool_row = [&](auto row_count) {
      for (int bin = 0; bin < output.width; ++bin, out += output.pixel_stride) {
        int count = 0;
        if (row_count > 0) {
          plan.for_each_column_tap(
              bin, [&](int x, Acc weight) { columns[count++] = {x * maps.pixel_stride, weight}; });
        }
        pool_bin(static_cast<const T*>(maps.data), rows, row_count, columns, count,
                 count > 0 ? 0 : plan.fill, output.channels, out, stream);
      }
    };
    with_small_constant<kUsualTaps>(static_cast<int>(row_taps.size()), pool_row);
  }

 private:
  using Pack = Block<Acc>;

  struct Offset {
    int64_t elements;
    Acc weight;
  };

  // Eight vectors of sums share the cost of walking a bin's taps, and still fit the registers.
  static constexpr int kWideBlocks = 8 / Pack::kVectors;

  template <class Count>
  static DETOPS_INLINE void pool_bin(const T* data, const Offset* __restrict rows, Count row_count,
                                     const Offset* __restrict columns, int column_count, Acc start,
                                     int64_t channels, Out* __restrict out, bool stream) {
    const auto pool_blocks = [&]<int kBlocks>(int64_t channel) {
      Pack sums[kBlocks];
      DETOPS_UNROLL
      for (int b = 0; b < kBlocks; ++b) sums[b] = Pack(start);
      for (int j = 0; j < column_count; ++j) {
        const T* column = data + (channel + columns[j].elements);
        Pack blended[kBlocks];
        DETOPS_UNROLL
        for (int b = 0; b < kBlocks; ++b) blended[b] = Pack(0);
        for (int i = 0; i < row_count; ++i) {
          DETOPS_UNROLL
          for (int b = 0; b < kBlocks; ++b) {
            const Pack pixel = load<Pack>(column + rows[i].elements + b * kLanes<Pack>);
            blended[b] = multiply_add(rows[i].weight, pixel, blended[b]);
          }
        }
        DETOPS_UNROLL
        for (int b = 0; b < kBlocks; ++b)
          sums[b] = multiply_add(columns[j].weight, blended[b], sums[b]);
      }
      DETOPS_UNROLL
      for (int b = 0; b < kBlocks; ++b) store_as(out + channel + b * kLanes<Pack>, sums[b], stream);
    };
    int64_t next = 0;
    for (; next + kWideBlocks * kLanes<Pack> <= channels; next += kWideBlocks * kLanes<Pack>) {
      pool_blocks.template operator()<kWideBlocks>(next);
    }
    for (; next < channels; next += kLanes<Pack>) {
      pool_blocks.template operator()<1>(min_of(next, channels - kLanes<Pack>));  // may overlap
    }
  }

  Buffer<Offset> rows_, columns_;
};

}  // namespace

template <class Acc>
void pool_channels_last(const Pyramid& input, const TapPlans<Acc>& plans, const Maps& output) {
  host.mark("detops route: in place");
  const double cycles = total_cycles(plans.footprints) * output.channels / 8;
  const bool stream = worth_streaming(output) && output.channels % kLanes<Block<Acc>> == 0;

  // A job is one row of a box's bins. Taken from the top of the map down, whatever their box, jobs
  // share a few rows of pixels, which stay in cache where a whole box would not.
  const std::vector<int64_t> boxes = spatial_order(plans.footprints);
  const int64_t jobs = output.batch * output.height;
  const auto box_and_row = [&](int64_t job) {
    const int row = unravel(job, output.height);
    return std::pair(boxes[job], row);
  };
  IndexSorter<int64_t> sorter(jobs);
  sorter.sort_by([&](int64_t job) {
    const auto [box, row] = box_and_row(job);
    const auto taps = plans.plans[box].taps_of_row(row);
    return taps.empty() ? 0 : taps[0].index;
  });
  sorter.sort_by([&](int64_t job) {
    return plans.footprints[box_and_row(job).first].map_index(input.level[0].batch);
  });

  with_type(SeparableTypes<Acc>{}, input.level[0].dtype, [&]<class T>(T) {
    parallel_for<RowPooler<T>>(jobs, cycles / jobs, [&](int64_t i, RowPooler<T>& pooler) {
      const auto [box, row] = box_and_row(sorter.items()[i].index);
      const Footprint& footprint = plans.footprints[box];
      pooler.pool(input.level[footprint.level], footprint.image, plans.plans[box], row, output,
                  output.at<typename RowPooler<T>::Out>(box, 0, row), stream);
    });
  });
}

template void pool_channels_last(const Pyramid&, const TapPlans<float>&, const Maps&);
template void pool_channels_last(const Pyramid&, const TapPlans<double>&, const Maps&);

}  // namespace DETOPS_ISA
}  // namespace detops
