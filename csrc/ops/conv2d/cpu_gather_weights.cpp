#include "cpu/interleave.h"
#include "ops/conv2d/routes.h"

namespace detops {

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

}  // namespace detops
