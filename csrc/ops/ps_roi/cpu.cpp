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

// One bin in up to kGroup channels: the work of a job.
struct BinGroup {
  int i, j;
  int64_t channel;  // of the pooled tensor
  int channels;
  int64_t slice;  // the first channel of the maps
};

// The taps of every box, for one kind of mean.
template <class Taps>
concept BinTaps = requires(const Taps taps, int64_t box, int i, int j,
                           void (*visit)(int y, int x, double weight)) {
  { taps.footprints() } -> std::same_as<std::span<const Footprint>>;
  // Added to each bin: NaN for a non-finite box, and otherwise 0.
  { taps.fill(box) } -> std::floating_point;
  taps.for_each(box, i, j, visit);
};

// Bilinear samples are worth merging into taps once per box.
template <class Acc>
class SampledTaps {
 public:
  template <class MakeRegion>
  SampledTaps(const Maps& maps, const Maps& pooled, MakeRegion region_of)
      : plans_(Pyramid::of(maps), pooled, 0, region_of) {}

  std::span<const Footprint> footprints() const { return plans_.footprints; }
  Acc fill(int64_t box) const { return plans_.plans[box].fill; }

  template <class Visit>
  DETOPS_INLINE void for_each(int64_t box, int i, int j, Visit visit) const {
    const TapPlan<Acc>& plan = plans_.plans[box];
    const auto rows = plan.taps_of_row(i);
    plan.for_each_column_tap(j, [&](int x, Acc weight) {
      for (const Tap<Acc>& row : rows) visit(row.index, x, row.weight * weight);
    });
  }

 private:
  TapPlans<Acc> plans_;
};

// A snapped bin is a rectangle of equal weights.
template <class Acc>
class SnappedTaps {
 public:
  template <class MakeRegion>
  SnappedTaps(const Maps&, const Maps& pooled, MakeRegion region_of)
      : footprints_(pooled.batch),
        fills_(pooled.batch),
        rows_(pooled.height * pooled.batch),
        columns_(pooled.width * pooled.batch) {
    parallel_for(pooled.batch, 20.0 * (pooled.height + pooled.width), [&](int64_t box, Stateless) {
      const auto region = region_of(box);
      fills_[box] = region.fill_value();
      footprints_[box].cycles = static_cast<double>(pooled.area());
      if (!region.pooled()) return;
      for (int i = 0; i < pooled.height; ++i) rows_[at(box, i)] = region.y.pixel_span({i, i + 1});
      for (int j = 0; j < pooled.width; ++j) columns_[at(box, j)] = region.x.pixel_span({j, j + 1});
      const Span ys = region.y.pixel_span({0, pooled.height}),
                 xs = region.x.pixel_span({0, pooled.width});
      footprints_[box] = {0, region.image, ys, xs,
                          1.0 * (ys.size() + pooled.height) * (xs.size() + pooled.width)};
    });
  }

  std::span<const Footprint> footprints() const { return footprints_; }
  Acc fill(int64_t box) const { return fills_[box]; }

  template <class Visit>
  DETOPS_INLINE void for_each(int64_t box, int i, int j, Visit visit) const {
    const Span ys = rows_[at(box, i)], xs = columns_[at(box, j)];
    const Acc weight = 1 / (static_cast<Acc>(ys.size()) * static_cast<Acc>(xs.size()));
    for (int y = ys.begin; y < ys.end; ++y) {
      for (int x = xs.begin; x < xs.end; ++x) visit(y, x, weight);
    }
  }

 private:
  int64_t at(int64_t box, int bin) const { return bin * std::ssize(fills_) + box; }

  std::vector<Footprint> footprints_;
  std::vector<Acc> fills_;
  std::vector<Span> rows_, columns_;
};

template <BinTaps Taps>
struct Bins {
  Maps pooled;
  Taps taps;
  std::vector<int64_t> boxes = spatial_order(taps.footprints());
  double cycles = 2 * total_cycles(taps.footprints()) * pooled.channels;
  double long_sum_cycles = 1.0 * kLongSum * pooled.area();

  int64_t image(int64_t box) const { return taps.footprints()[box].image; }
  // A footprint's cycles count its taps. See Note [Long sums].
  bool has_long_sums(int64_t box) const { return taps.footprints()[box].cycles > long_sum_cycles; }
  int64_t groups() const { return pooled.area() * ceil_div(pooled.channels, kGroup); }

  BinGroup group(int64_t index) const {
    const int j = unravel(index, pooled.width), i = unravel(index, pooled.height);
    const int64_t channel = index * kGroup;
    return {i, j, channel, static_cast<int>(min_of<int64_t>(kGroup, pooled.channels - channel)),
            (channel * pooled.height + i) * pooled.width + j};
  }

  BinGroup part_of(const BinGroup& group, int first, int channels) const {
    return {group.i, group.j, group.channel + first, channels, group.slice + first * pooled.area()};
  }
};

// The dtype of the boxes ends here, so the loops below are not copied for it.
template <BinTaps Taps, template <class> class Axis>
Bins<Taps> make_bins(const Maps& maps, const PsBoxes<Axis>& boxes, const Maps& pooled) {
  const Pyramid pyramid = Pyramid::of(maps);
  const auto make = [&]<class Coord>(Coord) {
    return Bins<Taps>{pooled, Taps(maps, pooled, [&](int64_t box) {
                        return boxes.template region_of<Coord>(box, pyramid, pooled);
                      })};
  };
  return boxes.rois.dtype == kDType<double> ? make(double{}) : make(float{});
}

// Calls body(T, bins) for maps of T.
template <class Body>
void with_bins(const Maps& maps, const PsRois& rois, const Maps& pooled, Body body) {
  with_type(Floats{}, maps.dtype, [&]<class T>(T element) {
    if (rois.sampled) {
      body(element, make_bins<SampledTaps<AccType<T>>, SampledAxis>(maps, {rois}, pooled));
    } else {
      body(element, make_bins<SnappedTaps<AccType<T>>, SnappedAxis>(maps, {rois}, pooled));
    }
  });
}

// In channels_last, a slice has one element in each cache line, so it pays to transpose first.
Maps planar_scratch(const Maps& maps, Context& context) {
  return maps.planar_at(context.scratch<char>(maps.numel() * maps.dtype.bytes));
}

template <class T, class Taps>
DETOPS_OUTLINE void pool_long_bin(const Maps& input, const Bins<Taps>& bins, const BinGroup& group,
                                  int64_t box) {
  // Spare sums repeat the last channel, so that the loop has a fixed length.
  const T* planes[kGroup];
  for (int c = 0; c < kGroup; ++c) {
    const BinGroup one = bins.part_of(group, min_of(c, group.channels - 1), 1);
    planes[c] = input.at<T>(bins.image(box), one.slice);
  }
  double sums[kGroup] = {};
  bins.taps.for_each(box, group.i, group.j, [&](int y, int x, double weight) {
    const int64_t pixel = input.offset(0, 0, y, x);
    DETOPS_UNROLL
    for (int c = 0; c < kGroup; ++c) {
      sums[c] = multiply_add(weight, double{load<AccType<T>>(planes[c] + pixel)}, sums[c]);
    }
  });
  for (int c = 0; c < group.channels; ++c) {
    *bins.pooled.template at<T>(box, group.channel + c, group.i, group.j) =
        static_cast<T>(static_cast<AccType<T>>(sums[c]));
  }
}

template <class T, int kChannels, class Taps>
DETOPS_OUTLINE void pool_group(const Maps input, const Bins<Taps>& bins, const BinGroup group) {
  using Acc = AccType<T>;
  const Maps output = bins.pooled;
  const int64_t step = output.area() * input.channel_stride;
  for (const int64_t box : bins.boxes) {
    if (bins.has_long_sums(box)) [[unlikely]] {
      pool_long_bin<T>(input, bins, group, box);
      continue;
    }
    Acc sums[kChannels] = {};
    const T* plane = input.at<T>(bins.image(box), group.slice);
    bins.taps.for_each(box, group.i, group.j, [&](int y, int x, Acc weight) {
      const T* pixel = plane + input.offset(0, 0, y, x);
      DETOPS_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        sums[c] = multiply_add(weight, load<Acc>(pixel + c * step), sums[c]);
      }
    });
    DETOPS_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      *output.at<T>(box, group.channel + c, group.i, group.j) =
          convert<T>(sums[c] + bins.taps.fill(box));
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
  parallel_for(bins.groups(), bins.cycles / bins.groups(), [&](int64_t index, Stateless) {
    const BinGroup group = bins.group(index);
    // Each width is another copy of the loop, so only the usual dtypes on a CPU get them all.
    constexpr int kWidest = std::is_same_v<T, float> || std::is_same_v<T, BFloat16> ? kGroup : 2;
    if (group.channels == kGroup) return pool_group<T, kGroup>(input, bins, group);
    for (int c = 0; c < group.channels; c += kWidest) {
      with_constant<kWidest>(min_of(kWidest, group.channels - c), [&](auto width) {
        pool_group<T, width()>(input, bins, bins.part_of(group, c, width));
      });
    }
  });
}

// Planes are written whole, so backward can afford to sum in vectors and transpose once.
template <class T, int kWidth, class Taps>
void pool_group_backward(const Bins<Taps>& bins, const BinGroup group, int64_t image,
                         const Maps& output, Buffer<AccType<T>>& buffer) {
  using Acc = AccType<T>;
  const Maps pooled = bins.pooled;
  const auto boxes =
      std::ranges::equal_range(bins.boxes, image, {}, [&](int64_t box) { return bins.image(box); });
  Strip strip = Strip::of_image(output, image, group.slice, group.channels, image);
  strip.channel_stride *= pooled.area();
  if (boxes.empty()) return fill_with_zeros(strip);
  constexpr bool kInPlace = kWidth == 1 && std::is_same_v<T, Acc>;
  Acc* sums = kInPlace ? strip.first.as<Acc>() : buffer.reserve(output.area() * kWidth);
  std::fill_n(sums, output.area() * kWidth, Acc(0));
  for (const int64_t box : boxes) {
    Acc gradients[kWidth] = {};
    for (int c = 0; c < min_of(group.channels, kWidth); ++c) {
      gradients[c] = load<Acc>(pooled.at<T>(box, group.channel + c, group.i, group.j));
    }
    bins.taps.for_each(box, group.i, group.j,
                       [&, width = int64_t{output.width}](int y, int x, Acc weight) {
                         Acc* __restrict pixel = sums + (y * width + x) * kWidth;
                         for (int c = 0; c < kWidth; ++c) {
                           pixel[c] = multiply_add(weight, gradients[c], pixel[c]);
                         }
                       });
  }
  if (!kInPlace) deinterleave(sums, kWidth, strip);
}

template <class T, class Taps>
void backward(const Bins<Taps>& bins, const Maps& wanted, Context& context) {
  const Maps planar = wanted.channels_innermost() ? planar_scratch(wanted, context) : wanted;
  const int64_t jobs = wanted.batch * bins.groups();
  const bool group_fits = wanted.area() * kGroup * int64_t{sizeof(AccType<T>)} <= kMaxPixelBytes;
  parallel_for<Buffer<AccType<T>>>(
      jobs, (bins.cycles + wanted.numel()) / jobs, [&](int64_t job, auto& buffer) {
        const BinGroup group = bins.group(job % bins.groups());
        const int64_t image = job / bins.groups();
        if (group.channels > 1 && group_fits) {
          return pool_group_backward<T, kGroup>(bins, group, image, planar, buffer);
        }
        for (int c = 0; c < group.channels; ++c) {
          pool_group_backward<T, 1>(bins, bins.part_of(group, c, 1), image, planar, buffer);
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
            [&]<class T>(T, const auto& bins) { backward<T>(bins, grad_input, context); });
}

}  // namespace detops
