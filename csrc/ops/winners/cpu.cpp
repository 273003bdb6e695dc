#include "cpu/runtime.h"
#include "ops/winners/winners.h"

namespace detops {
namespace {

constexpr int kChannelsPerJob = 16;  // a cache line, where channels are innermost

// A job owns its channels of one image, so sums need no atomics and keep one order.
template <class S>
void spread_channels(const SpreadToWinners task, int64_t image, int64_t first_channel) {
  const int64_t end = lesser(first_channel + kChannelsPerJob, task.sums.channels);
  for (int64_t box = 0; box < task.grad.batch; ++box) {
    if (task.images[box] != image) continue;
    for (int64_t channel = first_channel; channel < end; ++channel) {
      S* plane = task.sums.at<S>(image, channel);
      for (int64_t bin = 0; bin < task.grad.area(); ++bin) {
        const Destination<S> to = task.destination<S>(box, channel, bin);
        if (to.between_pixels()) [[unlikely]] {
          for (int corner = 0; corner < 4; ++corner) {
            if (to.has(corner)) plane[to.offset(task.sums, corner)] += to.share(corner);
          }
        } else if (to.has(0)) {
          plane[to.offset(task.sums, 0)] += to.gradient;
        }
      }
    }
  }
}

}  // namespace

template <>
void SpreadToWinners::run<kTarget>(Context&) const {
  const int64_t groups = ceil_div(sums.channels, kChannelsPerJob);
  with_type(Reals{}, sums.dtype, [&]<class S>(S) {
    parallel_jobs<Stateless>(sums.batch * groups, 8.0 * grad.numel(), [&](int64_t job, Stateless) {
      spread_channels<S>(*this, job / groups, job % groups * kChannelsPerJob);
    });
  });
}

}  // namespace detops
