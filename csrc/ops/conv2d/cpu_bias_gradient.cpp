#include <algorithm>
#include <numeric>

#include "ops/conv2d/routes.h"

namespace detops {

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
