#include <numeric>

#include "cpu/interleave.h"
#include "ops/conv2d/routes.h"

namespace detops {

template <>
void Conv2d::run<kTarget>(Context&) const {
  host.mark(winograd ? "detops route: Winograd" : "detops route: direct");
  winograd ? convolve_by_winograd(*this) : convolve_directly(*this);
}

template <>
void GatherWeights::run<kTarget>(Context&) const {
  // The weights of the input's gradient are transposed, so a job takes a cache line's worth of
  // outputs.
  constexpr int kOutputs = kCacheLine / sizeof(float);
  const int taps = static_cast<int>(from.area());
  const bool transposes = to.channel_stride == 1 && from.image_stride == 1;
  std::vector<int64_t> places(taps);
  for (int tap = 0; tap < taps; ++tap)
    places[tap] = from.offset(0, 0, tap / from.width, tap % from.width);

  parallel_for(ceil_div<int64_t>(from.batch, kOutputs), 1.0 * kOutputs * to.image_stride,
               [&](int64_t job, Stateless&) {
                 const int64_t first = job * kOutputs;
                 const int count = static_cast<int>(min_of<int64_t>(kOutputs, from.batch - first));
                 for (int tap = 0; tap < taps && transposes; ++tap) {
                   const Array row{to.at<float>(first, 0) + tap * to.channels, to.dtype};
                   deinterleave(from.at<float>(first, 0) + places[tap],
                                static_cast<int>(from.channel_stride),
                                {row, to.channels, 1, count, to.image_stride, kOutputs});
                 }
                 for (int64_t channel = 0; channel < from.channels && !transposes; ++channel) {
                   for (int64_t output = first; output < first + count; ++output) {
                     const float* window = from.at<float>(output, channel);
                     float* next = to.at<float>(output, channel);
                     __builtin_prefetch(window + 4 * from.channel_stride);
                     if (taps == 9) {
                       DETOPS_UNROLL
                       for (int tap = 0; tap < 9; ++tap) next[tap] = window[places[tap]];
                     } else {
                       for (int tap = 0; tap < taps; ++tap) next[tap] = window[places[tap]];
                     }
                   }
                 }
               });
}

// Short runs are summed in float32, and those sums in float64, in an order that is fixed.
template <>
void Conv2dBiasGradient::run<kTarget>(Context&) const {
  constexpr int64_t kTerms = 128;
  const int64_t area = grad.area(), pixels = grad.batch * area, channels = grad.channels;
  if (!channels_last) {
    return parallel_for(channels, 0.2 * pixels, [&](int64_t channel, Stateless&) {
      double total = 0;
      for (int64_t image = 0; image < grad.batch; ++image) {
        const float* plane = grad.at<float>(image, channel);
        for (int64_t first = 0; first < area; first += kTerms * kFloatLanes) {
          const int64_t end = min_of(area, first + kTerms * kFloatLanes);
          FloatVec run(0);
          for (int64_t i = first; i < end; i += kFloatLanes)
            run = run + load_up_to(end - i, plane + i);
          float lanes[kFloatLanes];
          store(lanes, run);
          total = std::accumulate(lanes, lanes + kFloatLanes, total);
        }
      }
      sums[channel] = static_cast<float>(total);
    });
  }
  const int64_t runs = ceil_div(pixels, kTerms);
  const Buffer<float> partial(runs * channels);
  parallel_for(runs, 0.2 * kTerms * channels, [&](int64_t run, Stateless&) {
    float* to = &partial[run * channels];
    std::fill_n(to, channels, 0);
    for (int64_t pixel = run * kTerms; pixel < min_of(pixels, (run + 1) * kTerms); ++pixel) {
      const float* from = grad.at<float>(0, 0) + pixel * channels;
      for (int64_t channel = 0; channel < channels; ++channel) to[channel] += from[channel];
    }
  });
  std::vector<double> totals(channels);
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t channel = 0; channel < channels; ++channel)
      totals[channel] += partial[run * channels + channel];
  }
  std::ranges::copy(totals, sums);
}

}  // namespace detops
