// The taps of position-sensitive pooling on the CPU, and how its bins are dealt out to jobs.
#pragma once

#include <algorithm>

#include "cpu/interleave.h"
#include "cpu/simd.h"
#include "cpu/tap_plan.h"
#include "ops/ps_roi/ps_roi.h"

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr int kGroup = 8;

template <int kWidth = kGroup, class Acc>
DETOPS_INLINE void add_to_group(Acc* __restrict sums, Acc weight, const Acc* __restrict values) {
  for (int c = 0; c < kWidth; ++c) sums[c] = multiply_add(weight, values[c], sums[c]);
}

// One bin in up to kGroup channels: the work of a job.
struct BinGroup {
  int i, j;
  int64_t channel;  // of the pooled tensor
  int channels;
  int64_t slice;  // the first channel of the maps
};

// In channels_last a slice has one element in each cache line, but the slices of neighbouring bins
// adjoin. So a job takes a few bins of a group, and works on a copy of them in one image, as
// [pixel][bin][kGroup].
struct Slab {
  int64_t image;
  int64_t first_group;  // of its first bin
  int bins;

  // The elements from one pixel of the copy to the next. An odd number of groups spreads one bin
  // over all sets of the cache.
  int step() const { return (bins | 1) * kGroup; }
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
      const Span ys = region.y.pixel_span({0, pooled.height});
      const Span xs = region.x.pixel_span({0, pooled.width});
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

  std::span<const int64_t> boxes_of(int64_t wanted) const {
    return std::ranges::equal_range(boxes, wanted, {}, [&](int64_t box) { return image(box); });
  }

  // Whether so few pixels are tapped that a copy of the maps would cost more than it saves.
  bool are_sparse(const Maps& maps) const { return cycles <= maps.numel() / 2; }

  BinGroup part_of(const BinGroup& group, int first, int channels) const {
    return {group.i, group.j, group.channel + first, channels, group.slice + first * pooled.area()};
  }
};

// Only this function depends on the boxes' dtype, so the pooling loops are not compiled for each.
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

// Cuts channels_last maps into slabs.
template <class Acc>
class Slabs {
 public:
  Slabs(const Maps& maps, const Maps& pooled)
      : maps_(maps),
        bins_(pooled.area()),
        least_bins_(min_of<int64_t>(
            kBinsInLine,
            kMaxPixelBytes / sizeof(Acc) / (2 * kGroup * max_of<int64_t>(maps.area(), 1)))),
        per_group_(max_of<int64_t>(bins_ / max_of<int64_t>(least_bins_, 1), 1)),
        groups_(ceil_div(pooled.channels, kGroup)) {}

  bool suit() const {
    return maps_.channels_innermost() && maps_.channels * maps_.dtype.bytes > 2 * kCacheLine &&
           maps_.numel() > 0 && least_bins_ > 0;
  }

  int64_t count() const { return maps_.batch * groups_ * per_group_; }
  int64_t size(const Slab& slab) const { return maps_.area() * slab.step(); }

  Slab operator[](int64_t index) const {
    const int64_t part = unravel(index, per_group_), group = unravel(index, groups_);
    const int64_t first = bins_ * part / per_group_, end = bins_ * (part + 1) / per_group_;
    return {index, group * bins_ + first, static_cast<int>(end - first)};
  }

  // Calls move(strip, packs) for each row of the slab, with a strip that repeats for each pixel.
  template <class Move>
  void for_each_row(const Slab& slab, const BinGroup& first, Acc* copy, Move move) const {
    constexpr int kPixelsAhead = 8;
    for (int y = 0; y < maps_.height; ++y) {
      move(Strip{.first =
                     Array{maps_.data, maps_.dtype}.from(maps_.offset(slab.image, first.slice, y)),
                 .pixels = slab.bins,
                 .pixel_stride = 1,
                 .channels = first.channels,
                 .channel_stride = bins_,
                 .next = kPixelsAhead * maps_.pixel_stride,
                 .repeats = {maps_.width, maps_.pixel_stride, slab.step() / kGroup}},
           copy + int64_t{y} * maps_.width * slab.step());
    }
  }

 private:
  static constexpr int kBinsInLine = 16;  // of the cache, in float32

  Maps maps_;
  int64_t bins_;
  int64_t least_bins_;  // a slab has fewer than twice as many, and must fit the scratch
  int64_t per_group_, groups_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
