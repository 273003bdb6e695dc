// A job owns a few channels of one image, so sums need no atomics and keep one order. It sums in
// scratch with those channels innermost, where a pixel is one cache line, or in place if even one
// channel would overflow the scratch.
#include <algorithm>

#include "core/argmax_backward.h"
#include "cpu/boxes_by_image.h"
#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/parallel.h"

namespace detops {
namespace {

constexpr int kChannels = 16;

template <class Acc>
class ArgmaxAccumulator {
 public:
  void backward(const ArgmaxBackward& task, int64_t image, std::span<const int64_t> boxes,
                int64_t channel, int64_t max_lanes) {
    const int lanes = static_cast<int>(min_of(max_lanes, task.sums.channels - channel));
    const int64_t count = task.grad.area() * lanes, size = task.sums.area() * lanes;
    const Strip out = Strip::of_image(task.sums, image, channel, lanes, image);
    const bool in_place = size > kMaxPixelBytes / int64_t{sizeof(Acc)};
    if (in_place) {
      fill_with_zeros(out);
    } else {
      std::fill_n(sums_.reserve(size + kChannels), size + kChannels, Acc(0));
    }
    Acc* gradients = gradients_.reserve(count);
    Acc* argmax = argmax_.reserve(task.argmax.area() * lanes);
    for (const int64_t box : boxes) {
      interleave(Strip::of_image(task.grad, box, channel, lanes, box + 1), gradients, lanes);
      interleave(Strip::of_image(task.argmax, box, channel, lanes, box + 1), argmax, lanes);
      if (in_place) {
        add_one_by_one(task, count, lanes, out.first.as<Acc>(), out.pixel_stride);
      } else if (task.samples()) {
        add_one_by_one(task, count, lanes, sums_.data(), lanes);
      } else {
        add_pixels(task.sums, count, lanes);
      }
    }
    if (!in_place) deinterleave(sums_.data(), lanes, out);
  }

 private:
  void add_one_by_one(const ArgmaxBackward& task, int64_t count, int lanes, Acc* sums,
                      int64_t stride) {
    for (int64_t bin = 0; bin < count; bin += lanes) {
      for (int lane = 0; lane < lanes; ++lane) {
        const Destination<Acc> to =
            task.destination(&argmax_[bin + lane], count, gradients_[bin + lane]);
        for (int corner = 0; corner < 4; ++corner) {
          if (to.has(corner)) sums[to.pixel(task.sums, corner) * stride + lane] += to.share(corner);
        }
      }
    }
  }

  // Offsets are computed first, in a loop that vectorises. An argmax off the map goes to a spare
  // pixel.
  void add_pixels(const Maps maps, int64_t count, int lanes) {
    const Acc *ys = argmax_.data(), *xs = ys + count, *gradients = gradients_.data();
    int32_t* __restrict offsets = offsets_.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      const bool on_map = lies_on(maps, ys[i], xs[i]);
      const Acc y = on_map ? ys[i] : maps.height, x = on_map ? xs[i] : 0;
      offsets[i] = (static_cast<int32_t>(y) * maps.width + static_cast<int32_t>(x)) * lanes;
    }
    Acc* sums = sums_.data();
    for (int64_t bin = 0; bin < count; bin += lanes) {
      for (int lane = 0; lane < lanes; ++lane) {
        sums[offsets[bin + lane] + lane] += gradients[bin + lane];
      }
    }
  }

  Buffer<Acc> sums_, gradients_, argmax_;
  Buffer<int32_t> offsets_;
};

}  // namespace

template <>
void ArgmaxBackward::run<kTarget>(Context&) const {
  const int64_t fitting =
      min_of(kMaxPixelBytes / sums.area(), kMaxBinBytes / (argmax.area() + 2 * grad.area())) /
      sums.dtype.bytes;
  const int64_t per_thread = sums.batch * sums.channels / host.thread_count();
  const int64_t lanes = clamp<int64_t>(min_of(fitting, per_thread), 1, kChannels);
  const int64_t groups = ceil_div(sums.channels, lanes);
  const int64_t jobs = sums.batch * groups;
  const BoxesByImage boxes(grad.batch, sums.batch, [&](int64_t box) { return images[box]; });
  with_type(ComputeTypes{}, sums.dtype, [&]<class Acc>(Acc) {
    parallel_for<ArgmaxAccumulator<Acc>>(jobs, (8.0 * grad.numel() + sums.numel()) / jobs,
                                         [&](int64_t job, ArgmaxAccumulator<Acc>& accumulator) {
                                           const int64_t image = job / groups;
                                           accumulator.backward(*this, image, boxes[image],
                                                                job % groups * lanes, lanes);
                                         });
  });
}

}  // namespace detops
