// Separable pooling between channels_last tensors. Channels are the innermost loop, so pixels are
// read whole and the output is written once, in order. It sums as separable.cpp does, to the bit.
#include "cpu/interleave.h"
#include "cpu/separable.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

template <class T>
class RowPooler {
 public:
  using Acc = AccType<T>;
  using Out = std::conditional_t<std::is_integral_v<T>, float, T>;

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
    const int count = static_cast<int>(row_taps.size());
    if (count >= 1 && count <= 4) {
      with_constant<4>(count, pool_row);
    } else {
      pool_row(count);
    }
  }

 private:
  using Pack = Block<Acc>;

  struct Offset {
    int64_t elements;
    Acc weight;
  };

  template <class Count>
  static DETOPS_INLINE void pool_bin(const T* data, const Offset* __restrict rows, Count row_count,
                                     const Offset* __restrict columns, int column_count, Acc start,
                                     int64_t channels, Out* __restrict out, bool stream) {
    for (int64_t next = 0; next < channels; next += kLanes<Pack>) {
      const int64_t channel = min_of(next, channels - kLanes<Pack>);  // the last block overlaps
      Pack sum(start);
      for (int j = 0; j < column_count; ++j) {
        const T* column = data + (channel + columns[j].elements);
        Pack blended(0);
        for (int i = 0; i < row_count; ++i) {
          blended = multiply_add(rows[i].weight, load<Pack>(column + rows[i].elements), blended);
        }
        sum = multiply_add(columns[j].weight, blended, sum);
      }
      store_as(out + channel, sum, stream);
    }
  }

  Buffer<Offset> rows_, columns_;
};

}  // namespace

template <class Acc>
void pool_channels_last(const Pyramid& input, const TapPlans<Acc>& plans, const Maps& output) {
  host.mark("detops route: in place");
  const std::vector<int64_t> order = spatial_order(plans.footprints);
  const double cycles = total_cycles(plans.footprints);
  const bool stream = worth_streaming(output) && output.channels % kLanes<Block<Acc>> == 0;
  // Few boxes are cut into rows, to occupy the threads.
  const int step = output.batch >= 8 * host.thread_count() ? output.height : 1;
  const int64_t parts = output.height / step, jobs = output.batch * parts;

  with_type(SeparableTypes<Acc>{}, input.level[0].dtype, [&]<class T>(T) {
    parallel_for<RowPooler<T>>(
        jobs, cycles * output.channels / 8 / jobs, [&](int64_t job, RowPooler<T>& pooler) {
          const int64_t box = order[job / parts];
          const Footprint& footprint = plans.footprints[box];
          for (int row = job % parts, end = row + step; row < end; ++row) {
            pooler.pool(input.level[footprint.level], footprint.image, plans.plans[box], row,
                        output, output.at<typename RowPooler<T>::Out>(box, 0, row), stream);
          }
          if (stream) finish_streaming();
        });
  });
}

template void pool_channels_last(const Pyramid&, const TapPlans<float>&, const Maps&);
template void pool_channels_last(const Pyramid&, const TapPlans<double>&, const Maps&);

}  // namespace DETOPS_ISA
}  // namespace detops
