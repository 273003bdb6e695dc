// A job takes one bin of every box, in a few channels whose planes stay in cache.
//
// A bin reads too few pixels of a plane to repay a transpose into vectors. So forward plans its
// taps once per box, and feeds each to the independent sums of several channels.
#include <algorithm>
#include <optional>
#include <utility>

#include "cpu/interleave.h"
#include "cpu/simd.h"
#include "cpu/tap_plan.h"
#include "ops/ps_roi/ps_roi.h"

namespace detops {
namespace {

constexpr int kGroup = 8;

struct Share {
  int i, j;
  int64_t channel;  // of the pooled tensor
  int channels;
  int64_t slice;  // the first channel of the maps
};

template <class L>
class Bins {
 public:
  Bins(const Maps& maps, const PsRois& rois, const Maps& pooled) : pooled_(pooled) {
    with_boxes(rois, [&]<class Real>(Real, const auto& boxes) {
      plans_.emplace(Pyramid::of(maps), pooled, 0,
                     [&](int64_t box) { return boxes.template place<Real>(box, maps, pooled); });
    });
    order_ = spatial_order(plans_->footprints);
  }

  int64_t shares() const { return pooled_.area() * ceil_div(pooled_.channels, kGroup); }

  double cycles() const {
    double sum = 0;
    for (const Footprint& footprint : plans_->footprints) sum += footprint.cycles;
    return 2 * sum * pooled_.channels;
  }

  Share share(int64_t index) const {
    const int j = take_digit(index, pooled_.width), i = take_digit(index, pooled_.height);
    const int64_t channel = index * kGroup;
    return {i, j, channel, static_cast<int>(lesser<int64_t>(kGroup, pooled_.channels - channel)),
            (channel * pooled_.height + i) * pooled_.width + j};
  }

  // By image, and then from top to bottom.
  std::span<const int64_t> boxes() const { return order_; }
  int64_t image(int64_t box) const { return plans_->footprints[box].image; }
  L fill(int64_t box) const { return plans_->plans[box].fill; }

  // Calls visit(y, x, weight).
  template <class Visit>
  DETOPS_INLINE void for_each_tap(int64_t box, const Share& share, Visit visit) const {
    const TapPlan<L>& plan = plans_->plans[box];
    const auto rows = plan.taps_of_row(share.i);
    plan.for_each_column_tap(share.j, [&](int x, L weight) {
      for (const Tap<L>& row : rows) visit(row.index, x, row.weight * weight);
    });
  }

 private:
  Maps pooled_;
  std::optional<TapPlans<L>> plans_;
  std::vector<int64_t> order_;
};

// In channels_last, a slice has one element in each cache line, so it pays to transpose first.
Maps planar_like(Maps maps, Context& context) {
  maps.data = context.scratch<char>(maps.numel() * maps.dtype.bytes);
  maps.pixel_stride = 1, maps.row_stride = maps.width, maps.channel_stride = maps.area();
  maps.image_stride = maps.channels * maps.area();
  return maps;
}

template <class L>
void copy_maps(const Maps& from, const Maps& to) {
  constexpr int kRun = 2 * kLanes<Block<L>>;
  const int64_t runs = ceil_div(from.channels, kRun);
  parallel_for<Buffer<L>>(
      from.batch * runs * from.height, 1.0 * kRun * from.width,
      [&](int64_t image, Buffer<L>& buffer) {
        const int y = take_digit(image, from.height);
        const int64_t channel = kRun * take_digit(image, runs);
        const int channels = static_cast<int>(lesser<int64_t>(kRun, from.channels - channel));
        L* packs = buffer.reserve(int64_t{kRun} * from.width);
        interleave(Strip::of_row(from, image, channel, channels, y, {0, from.width}), packs, kRun);
        deinterleave(packs, kRun, Strip::of_row(to, image, channel, channels, y, {0, to.width}));
      });
}

template <class T, int kChannels>
void pool_share(const Maps input, const Bins<Sum<T>>& bins, const Share share, const Maps output) {
  using L = Sum<T>;
  const int64_t step = output.area() * input.channel_stride;
  for (const int64_t box : bins.boxes()) {
    L sums[kChannels] = {};
    bins.for_each_tap(box, share, [&, image = bins.image(box)](int y, int x, L weight) {
      const T* pixel = input.at<T>(image, share.slice, y, x);
      DETOPS_UNROLL
      for (int c = 0; c < kChannels; ++c)
        sums[c] = multiply_add(weight, static_cast<L>(pixel[c * step]), sums[c]);
    });
    DETOPS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      *output.at<T>(box, share.channel + c, share.i, share.j) =
          static_cast<T>(sums[c] + bins.fill(box));
    }
  }
}

template <class T>
void pool(PsForward task, Context& context) {
  const Bins<Sum<T>> bins(task.input, task.rois, task.output);
  if (task.input.channels_innermost() && bins.cycles() > task.input.numel() / 2) {
    const Maps given = std::exchange(task.input, planar_like(task.input, context));
    copy_maps<Sum<T>>(given, task.input);
  }
  parallel_for(bins.shares(), bins.cycles() / bins.shares(), [&](int64_t index, Stateless) {
    const Share share = bins.share(index);
    with_constant<kGroup>(share.channels, [&](auto channels) {
      pool_share<T, channels()>(task.input, bins, share, task.output);
    });
  });
}

// Planes are written whole, so backward can afford to sum in vectors and transpose once.
template <class T>
void spread_share(const Maps pooled, const Bins<Sum<T>>& bins, const Share share, int64_t image,
                  const Maps& output, Buffer<Sum<T>>& buffer) {
  using L = Sum<T>;
  const auto boxes = std::ranges::equal_range(bins.boxes(), image, {},
                                              [&](int64_t box) { return bins.image(box); });
  Strip strip = Strip::of_image(output, image, share.slice, share.channels, image);
  strip.channel_stride *= pooled.area();
  if (boxes.empty()) return fill_with_zeros(strip);
  L* sums = buffer.reserve(output.area() * kGroup);
  std::fill_n(sums, output.area() * kGroup, L(0));
  for (const int64_t box : boxes) {
    L gradients[kGroup] = {};
    for (int c = 0; c < share.channels; ++c)
      gradients[c] = *pooled.at<T>(box, share.channel + c, share.i, share.j);
    bins.for_each_tap(box, share, [&, width = int64_t{output.width}](int y, int x, L weight) {
      L* __restrict pixel = sums + (y * width + x) * kGroup;
      for (int c = 0; c < kGroup; ++c) pixel[c] = multiply_add(weight, gradients[c], pixel[c]);
    });
  }
  deinterleave(sums, kGroup, strip);
}

template <class T>
void spread(const PsBackward& task, Context& context) {
  const Maps& wanted = task.grad_input;
  const Bins<Sum<T>> bins(wanted, task.rois, task.grad_output);
  const Maps planar = wanted.channels_innermost() ? planar_like(wanted, context) : wanted;
  const int64_t jobs = wanted.batch * bins.shares();
  parallel_for<Buffer<Sum<T>>>(
      jobs, (bins.cycles() + wanted.numel()) / jobs, [&](int64_t image, auto& buffer) {
        const Share share = bins.share(take_digit(image, bins.shares()));
        spread_share<T>(task.grad_output, bins, share, image, planar, buffer);
      });
  if (planar.data != wanted.data) copy_maps<Sum<T>>(planar, wanted);
}

}  // namespace

template <>
void PsForward::run<kTarget>(Context& context) const {
  with_type(Floats{}, input.dtype, [&]<class T>(T) { pool<T>(*this, context); });
}

template <>
void PsBackward::run<kTarget>(Context& context) const {
  with_type(Floats{}, grad_input.dtype, [&]<class T>(T) { spread<T>(*this, context); });
}

}  // namespace detops
