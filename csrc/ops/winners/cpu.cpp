// A job owns a few channels of one image, so sums need no atomics and keep one order. It sums in
// scratch with those channels innermost, where a pixel is one cache line, or in place if even one
// channel would overflow the scratch.
#include <algorithm>

#include "cpu/interleave.h"
#include "cpu/runtime.h"
#include "ops/winners/winners.h"

namespace detops {
namespace {

constexpr int kChannels = 16;

template <class S>
class Spreader {
 public:
  void spread(const SpreadToWinners& task, int64_t image, int64_t channel, int64_t most_lanes) {
    const int lanes = static_cast<int>(lesser(most_lanes, task.sums.channels - channel));
    const int64_t count = task.grad.area() * lanes, size = task.sums.area() * lanes;
    const Strip out = Strip::of_image(task.sums, image, channel, lanes, image);
    const bool in_place = size > kMostPixelBytes / int64_t{sizeof(S)};
    if (in_place) {
      fill_with_zeros(out);
    } else {
      std::fill_n(sums_.reserve(size + kChannels), size + kChannels, S(0));
    }
    S* gradients = gradients_.reserve(count);
    S* winners = winners_.reserve(task.winners.area() * lanes);
    for (int64_t box = 0; box < task.grad.batch; ++box) {
      if (task.images[box] != image) continue;
      interleave(Strip::of_image(task.grad, box, channel, lanes, box + 1), gradients, lanes);
      interleave(Strip::of_image(task.winners, box, channel, lanes, box + 1), winners, lanes);
      if (in_place) {
        add_one_by_one(task, count, lanes, out.first.as<S>(), out.pixel_stride);
      } else if (task.samples()) {
        add_one_by_one(task, count, lanes, sums_.data(), lanes);
      } else {
        add_pixels(task.sums, count, lanes);
      }
    }
    if (!in_place) deinterleave(sums_.data(), lanes, out);
  }

 private:
  void add_one_by_one(const SpreadToWinners& task, int64_t count, int lanes, S* sums,
                      int64_t stride) {
    for (int64_t bin = 0; bin < count; bin += lanes) {
      for (int lane = 0; lane < lanes; ++lane) {
        const Destination<S> to =
            task.destination(&winners_[bin + lane], count, gradients_[bin + lane]);
        for (int corner = 0; corner < 4; ++corner) {
          if (to.has(corner)) sums[to.pixel(task.sums, corner) * stride + lane] += to.share(corner);
        }
      }
    }
  }

  // Places are found in vectors first. A winner off the map goes to a spare pixel.
  void add_pixels(const Maps maps, int64_t count, int lanes) {
    const S *ys = winners_.data(), *xs = ys + count, *gradients = gradients_.data();
    int32_t* __restrict places = places_.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      const bool on_map = lies_on(maps, ys[i], xs[i]);
      const S y = on_map ? ys[i] : maps.height, x = on_map ? xs[i] : 0;
      places[i] = (static_cast<int32_t>(y) * maps.width + static_cast<int32_t>(x)) * lanes;
    }
    S* sums = sums_.data();
    for (int64_t bin = 0; bin < count; bin += lanes) {
      for (int lane = 0; lane < lanes; ++lane) {
        sums[places[bin + lane] + lane] += gradients[bin + lane];
      }
    }
  }

  Buffer<S> sums_, gradients_, winners_;
  Buffer<int32_t> places_;
};

}  // namespace

template <>
void SpreadToWinners::run<kTarget>(Context&) const {
  const int64_t fitting =
      lesser(kMostPixelBytes / sums.area(), kMostBinBytes / (winners.area() + 2 * grad.area())) /
      sums.dtype.bytes;
  const int64_t per_thread = sums.batch * sums.channels / host::thread_count();
  const int64_t lanes = clamp<int64_t>(lesser(fitting, per_thread), 1, kChannels);
  const int64_t groups = ceil_div(sums.channels, lanes);
  with_type(Reals{}, sums.dtype, [&]<class S>(S) {
    parallel_jobs<Spreader<S>>(sums.batch * groups, 8.0 * grad.numel() + sums.numel(),
                               [&](int64_t job, Spreader<S>& spreader) {
                                 spreader.spread(*this, job / groups, job % groups * lanes, lanes);
                               });
  });
}

}  // namespace detops
