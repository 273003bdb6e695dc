// A job takes one bin of every box, in a few channels whose planes stay in cache.
//
// A bin reads too few pixels of a plane to repay a transpose into vectors. So forward feeds each
// tap to the independent sums of several channels.
#include <algorithm>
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

// Each kind of mean has a Taps class, with for_each(box, i, j, visit(y, x, weight)).

// Bilinear samples are worth merging into taps once per box.
template <class L>
class SampledTaps {
 public:
  template <class Place>
  SampledTaps(const Maps& maps, const Maps& pooled, Place place)
      : plans_(Pyramid::of(maps), pooled, 0, place) {}

  std::span<const Footprint> footprints() const { return plans_.footprints; }
  L fill(int64_t box) const { return plans_.plans[box].fill; }

  template <class Visit>
  DETOPS_INLINE void for_each(int64_t box, int i, int j, Visit visit) const {
    const TapPlan<L>& plan = plans_.plans[box];
    const auto rows = plan.taps_of_row(i);
    plan.for_each_column_tap(j, [&](int x, L weight) {
      for (const Tap<L>& row : rows) visit(row.index, x, row.weight * weight);
    });
  }

 private:
  TapPlans<L> plans_;
};

// A snapped bin is a rectangle of equal weights.
template <class L>
class SnappedTaps {
 public:
  template <class Place>
  SnappedTaps(const Maps&, const Maps& pooled, Place place)
      : footprints_(pooled.batch),
        fills_(pooled.batch),
        rows_(pooled.height * pooled.batch),
        columns_(pooled.width * pooled.batch) {
    parallel_for(pooled.batch, 20.0 * (pooled.height + pooled.width), [&](int64_t box, Stateless) {
      const auto region = place(box);
      fills_[box] = region.blank();
      footprints_[box].cycles = static_cast<double>(pooled.area());
      if (!region.pooled()) return;
      for (int i = 0; i < pooled.height; ++i) rows_[at(box, i)] = region.y.reach({i, i + 1});
      for (int j = 0; j < pooled.width; ++j) columns_[at(box, j)] = region.x.reach({j, j + 1});
      const Span ys = region.y.reach({0, pooled.height}), xs = region.x.reach({0, pooled.width});
      footprints_[box] = {0, region.image, ys, xs,
                          1.0 * (ys.size() + pooled.height) * (xs.size() + pooled.width)};
    });
  }

  std::span<const Footprint> footprints() const { return footprints_; }
  L fill(int64_t box) const { return fills_[box]; }

  template <class Visit>
  DETOPS_INLINE void for_each(int64_t box, int i, int j, Visit visit) const {
    const Span ys = rows_[at(box, i)], xs = columns_[at(box, j)];
    const L weight = 1 / (static_cast<L>(ys.size()) * static_cast<L>(xs.size()));
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) visit(y, x, weight);
    }
  }

 private:
  int64_t at(int64_t box, int bin) const { return bin * std::ssize(fills_) + box; }

  std::vector<Footprint> footprints_;
  std::vector<L> fills_;
  std::vector<Span> rows_, columns_;
};

template <class Taps>
struct Bins {
  Maps pooled;
  Taps taps;
  std::vector<int64_t> boxes = spatial_order(taps.footprints());
  double cycles = 2 * total_cycles(taps.footprints()) * pooled.channels;
  double long_sum_cycles = 1.0 * kLongSum * pooled.area();

  int64_t image(int64_t box) const { return taps.footprints()[box].image; }
  // A footprint's cycles count its taps. See Note [Long sums].
  bool has_long_sums(int64_t box) const { return taps.footprints()[box].cycles > long_sum_cycles; }
  int64_t shares() const { return pooled.area() * ceil_div(pooled.channels, kGroup); }

  Share share(int64_t index) const {
    const int j = take_digit(index, pooled.width), i = take_digit(index, pooled.height);
    const int64_t channel = index * kGroup;
    return {i, j, channel, static_cast<int>(lesser<int64_t>(kGroup, pooled.channels - channel)),
            (channel * pooled.height + i) * pooled.width + j};
  }

  Share one_channel(const Share& share, int c) const {
    return {share.i, share.j, share.channel + c, 1, share.slice + c * pooled.area()};
  }
};

// Calls body(T, bins) for maps of T.
template <class Body>
void with_bins(const Maps& maps, const PsRois& rois, const Maps& pooled, Body body) {
  with_boxes(rois, [&]<class Real, class Boxes>(Real, const Boxes& boxes) {
    const auto place = [&](int64_t box) { return boxes.template place<Real>(box, maps, pooled); };
    with_type(Reals{}, summed_in(maps.dtype), [&]<class L>(L) {
      using Taps = std::conditional_t<std::is_same_v<Boxes, PsBoxes<SampledAxis>>, SampledTaps<L>,
                                      SnappedTaps<L>>;
      const Bins<Taps> bins{pooled, Taps(maps, pooled, place)};
      with_type(FloatsSummedIn<L>{}, maps.dtype, [&](auto element) { body(element, bins); });
    });
  });
}

// In channels_last, a slice has one element in each cache line, so it pays to transpose first.
Maps planar_scratch(const Maps& maps, Context& context) {
  return maps.planar_at(context.scratch<char>(maps.numel() * maps.dtype.bytes));
}

template <class T, class Taps>
DETOPS_OUTLINE void pool_long_bin(const Maps& input, const Bins<Taps>& bins, const Share& share,
                                  int64_t box) {
  // Spare sums repeat the last channel, so that the loop has a fixed length.
  const T* planes[kGroup];
  for (int c = 0; c < kGroup; ++c) {
    const Share one = bins.one_channel(share, lesser(c, share.channels - 1));
    planes[c] = input.at<T>(bins.image(box), one.slice);
  }
  double sums[kGroup] = {};
  bins.taps.for_each(box, share.i, share.j, [&](int y, int x, double weight) {
    const int64_t pixel = input.offset(0, 0, y, x);
    DETOPS_UNROLL
    for (int c = 0; c < kGroup; ++c) {
      sums[c] = multiply_add(weight, double{static_cast<Sum<T>>(planes[c][pixel])}, sums[c]);
    }
  });
  for (int c = 0; c < share.channels; ++c) {
    *bins.pooled.template at<T>(box, share.channel + c, share.i, share.j) =
        static_cast<T>(static_cast<Sum<T>>(sums[c]));
  }
}

template <class T, int kChannels, class Taps>
void pool_share(const Maps input, const Bins<Taps>& bins, const Share share) {
  using L = Sum<T>;
  const Maps output = bins.pooled;
  const int64_t step = output.area() * input.channel_stride;
  for (const int64_t box : bins.boxes) {
    if (bins.has_long_sums(box)) [[unlikely]] {
      pool_long_bin<T>(input, bins, share, box);
      continue;
    }
    L sums[kChannels] = {};
    const T* plane = input.at<T>(bins.image(box), share.slice);
    bins.taps.for_each(box, share.i, share.j, [&](int y, int x, L weight) {
      const T* pixel = plane + input.offset(0, 0, y, x);
      DETOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        sums[c] = multiply_add(weight, static_cast<L>(pixel[c * step]), sums[c]);
      }
    });
    DETOPS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      *output.at<T>(box, share.channel + c, share.i, share.j) =
          static_cast<T>(sums[c] + bins.taps.fill(box));
    }
  }
}

template <class T, class Taps>
void pool(Maps input, const Bins<Taps>& bins, Context& context) {
  if (input.channels_innermost() && input.channels * input.dtype.bytes > 2 * kCacheLine &&
      bins.cycles > input.numel() / 2) {
    const Maps given = std::exchange(input, planar_scratch(input, context));
    transpose_maps(given, input);
  }
  parallel_for(bins.shares(), bins.cycles / bins.shares(), [&](int64_t index, Stateless) {
    const Share share = bins.share(index);
    with_constant<kGroup>(share.channels,
                          [&](auto channels) { pool_share<T, channels()>(input, bins, share); });
  });
}

// Planes are written whole, so backward can afford to sum in vectors and transpose once.
template <class T, int kWidth, class Taps>
void spread_share(const Bins<Taps>& bins, const Share share, int64_t image, const Maps& output,
                  Buffer<Sum<T>>& buffer) {
  using L = Sum<T>;
  const Maps pooled = bins.pooled;
  const auto boxes =
      std::ranges::equal_range(bins.boxes, image, {}, [&](int64_t box) { return bins.image(box); });
  Strip strip = Strip::of_image(output, image, share.slice, share.channels, image);
  strip.channel_stride *= pooled.area();
  if (boxes.empty()) return fill_with_zeros(strip);
  constexpr bool kInPlace = kWidth == 1 && std::is_same_v<T, L>;
  L* sums = kInPlace ? strip.first.as<L>() : buffer.reserve(output.area() * kWidth);
  std::fill_n(sums, output.area() * kWidth, L(0));
  for (const int64_t box : boxes) {
    L gradients[kWidth] = {};
    for (int c = 0; c < lesser(share.channels, kWidth); ++c) {
      gradients[c] = *pooled.at<T>(box, share.channel + c, share.i, share.j);
    }
    bins.taps.for_each(box, share.i, share.j,
                       [&, width = int64_t{output.width}](int y, int x, L weight) {
                         L* __restrict pixel = sums + (y * width + x) * kWidth;
                         for (int c = 0; c < kWidth; ++c) {
                           pixel[c] = multiply_add(weight, gradients[c], pixel[c]);
                         }
                       });
  }
  if (!kInPlace) deinterleave(sums, kWidth, strip);
}

template <class T, class Taps>
void spread(const Bins<Taps>& bins, const Maps& wanted, Context& context) {
  const Maps planar = wanted.channels_innermost() ? planar_scratch(wanted, context) : wanted;
  const int64_t jobs = wanted.batch * bins.shares();
  const bool group_fits = wanted.area() * kGroup * int64_t{sizeof(Sum<T>)} <= kMostPixelBytes;
  parallel_for<Buffer<Sum<T>>>(
      jobs, (bins.cycles + wanted.numel()) / jobs, [&](int64_t job, auto& buffer) {
        const Share share = bins.share(job % bins.shares());
        const int64_t image = job / bins.shares();
        if (share.channels > 1 && group_fits) {
          return spread_share<T, kGroup>(bins, share, image, planar, buffer);
        }
        for (int c = 0; c < share.channels; ++c) {
          spread_share<T, 1>(bins, bins.one_channel(share, c), image, planar, buffer);
        }
      });
  if (planar.data != wanted.data) transpose_maps(planar, wanted);
}

}  // namespace

template <>
void PsForward::run<kTarget>(Context& context) const {
  with_bins(input, rois, output,
            [&]<class T>(T, const auto& bins) { pool<T>(input, bins, context); });
}

template <>
void PsBackward::run<kTarget>(Context& context) const {
  with_bins(grad_input, rois, grad_output,
            [&]<class T>(T, const auto& bins) { spread<T>(bins, grad_input, context); });
}

}  // namespace detops
