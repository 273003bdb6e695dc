#include "cpu/separable_unplanned.h"

#include "cpu/interleave.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc>
void pool_taps(const Maps& maps, int64_t image, const BoxTaps<Acc>& taps, Acc fill,
               const Maps& output, int64_t box) {
  with_type(SeparableTypes<Acc>{}, maps.dtype, [&]<class T>(T) {
    using Out = SampledType<T>;
    const auto pool_bin = [&](int64_t channel, int i, int j) {
      if (taps.rows.bins() == 0 || taps.rows.of_bin(i).empty() || taps.columns.of_bin(j).empty())
        return fill;
      Acc sum = 0;
      for (const Tap<Acc>& column : taps.columns.of_bin(j)) {
        Acc blended = 0;
        for (const Tap<Acc>& row : taps.rows.of_bin(i)) {
          blended = multiply_add(
              row.weight, load<Acc>(maps.at<T>(image, channel, row.index, column.index)), blended);
        }
        sum = multiply_add(column.weight, blended, sum);
      }
      return sum;
    };
    for (int64_t channel = 0; channel < output.channels; ++channel) {
      for (int i = 0; i < output.height; ++i) {
        for (int j = 0; j < output.width; ++j)
          *output.at<Out>(box, channel, i, j) = convert<Out>(pool_bin(channel, i, j));
      }
    }
  });
}

template <class Acc>
void pool_taps_backward(const Maps& pooled, int64_t box, const BoxTaps<Acc>& taps, const Maps& sums,
                        int64_t image) {
  with_type(FloatsWithAcc<Acc>{}, pooled.dtype, [&]<class T>(T) {
    for (int64_t channel = 0; channel < pooled.channels; ++channel) {
      for (int i = 0; i < taps.rows.bins(); ++i) {
        for (int j = 0; j < taps.columns.bins(); ++j) {
          const Acc gradient = load<Acc>(pooled.at<T>(box, channel, i, j));
          for (const Tap<Acc>& row : taps.rows.of_bin(i)) {
            for (const Tap<Acc>& column : taps.columns.of_bin(j)) {
              add_scaled(sums.at<Acc>(image, channel, row.index, column.index), row.weight,
                         column.weight * gradient);
            }
          }
        }
      }
    }
  });
}

// The number of copies is limited, so that clearing and adding one costs less than its boxes do.
template <class Acc>
GradientCopies<Acc>::GradientCopies(const Maps& output, int64_t boxes)
    : output_(output),
      count_(clamp<int64_t>(min_of(64 * boxes, kMaxElements) / max_of<int64_t>(output.numel(), 1),
                            1, 16)),
      sums_(count_ * output.numel()) {}

template <class Acc>
Maps GradientCopies<Acc>::cleared(int64_t copy) const {
  Maps sums = output_;
  sums.dtype = kDType<Acc>;
  sums.data = sums_.data() + copy * sums.numel();
  std::fill_n(sums.at<Acc>(0, 0), sums.numel(), Acc(0));
  return sums;
}

template <class Acc>
void GradientCopies<Acc>::write_total() const {
  constexpr int kRun = 4096;
  const int64_t size = output_.numel();
  parallel_for(ceil_div(size, kRun), 0.5 * kRun * count_, [&](int64_t run, Stateless) {
    Acc* total = sums_.data() + run * kRun;
    const int64_t length = min_of<int64_t>(kRun, size - run * kRun);
    for (int64_t copy = 1; copy < count_; ++copy) {
      for (int64_t i = 0; i < length; ++i) total[i] += total[copy * size + i];
    }
    deinterleave(total, 1,
                 Strip::flat(Array{output_.data, output_.dtype}.from(run * kRun), length));
  });
}

template class GradientCopies<float>;
template class GradientCopies<double>;
template void pool_taps(const Maps&, int64_t, const BoxTaps<float>&, float, const Maps&, int64_t);
template void pool_taps(const Maps&, int64_t, const BoxTaps<double>&, double, const Maps&, int64_t);
template void pool_taps_backward(const Maps&, int64_t, const BoxTaps<float>&, const Maps&, int64_t);
template void pool_taps_backward(const Maps&, int64_t, const BoxTaps<double>&, const Maps&,
                                 int64_t);

}  // namespace DETOPS_ISA
}  // namespace detops
