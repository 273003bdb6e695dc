// Position-sensitive pooling (R-FCN): bin (i, j) of channel c is a mean over the input's channel
// (c * height + i) * width + j. The channels of one bin are its slice. Both kinds of mean are
// separable; see Note [Separable taps].
#pragma once

#include "core/bin_axis.h"
#include "core/box.h"
#include "core/maps.h"
#include "core/region.h"
#include "core/target.h"

namespace detops {

// ps_roi_align: bilinear samples, placed as by roi_align with `aligned`.
template <class Coord>
struct SampledAxis : BinAxis<Coord> {
  static DETOPS_INLINE SampledAxis over(Coord low, Coord high, int bins, int sampling_ratio,
                                        int size) {
    const Coord start = low - Coord(0.5);
    return {BinAxis<Coord>::over(start, (high - Coord(0.5)) - start, bins, sampling_ratio, size)};
  }
};

// ps_roi_pool: whole pixels. As in torchvision, the last row and column of the map are never read.
template <class Coord>
struct SnappedAxis {
  Coord start, bin_size;
  int size;

  static DETOPS_INLINE SnappedAxis over(Coord low, Coord high, int bins, int, int size) {
    return {std::round(low), max_of(std::round(high) - std::round(low), Coord(1)) / bins, size};
  }

  DETOPS_INLINE Span pixel_span(Span bins) const {
    const auto clip = [&](Coord at) {
      return static_cast<int>(clamp<Coord>(start + at, 0, max_of(size - 1, 0)));
    };
    return {clip(std::floor(bins.begin * bin_size)), clip(std::ceil(bins.end * bin_size))};
  }

  template <class Visit>
  DETOPS_INLINE void for_each_tap(int bin, Span window, Visit visit) const {
    const Span pixels = pixel_span({bin, bin + 1}), near = pixels.intersect(window);
    for (int pixel = near.begin; pixel < near.end; ++pixel) visit(pixel, Coord(1) / pixels.size());
  }
};

struct PsRois {
  Array rois;  // [K, 5]
  double spatial_scale;
  bool sampled;
  int sampling_ratio;
};

// Models TapBoxes.
template <template <class> class Axis>
struct PsBoxes : PsRois {
  template <class Coord>
  DETOPS_INLINE Region<Axis<Coord>> region_of(int64_t row, const Maps& maps,
                                              const Maps& pooled) const {
    const Coord* roi = rois.template as<Coord>() + 5 * row;
    const RoiStatus status = status_of_index(roi[0], maps.batch, OutOfRangeIndex::kRefused);
    if (status != RoiStatus::kPooled) return {status};
    const auto scale = static_cast<Coord>(spatial_scale);
    const Box<Coord> box{roi[1] * scale, roi[2] * scale, roi[3] * scale, roi[4] * scale};
    if (!all_finite(box.width(), box.height())) return {RoiStatus::kNonFinite};
    return {status, 0, static_cast<int64_t>(roi[0]),
            Axis<Coord>::over(box.y1, box.y2, pooled.height, sampling_ratio, maps.height),
            Axis<Coord>::over(box.x1, box.x2, pooled.width, sampling_ratio, maps.width)};
  }

  template <class Region>
  static DETOPS_INLINE bool is_long_sum(const Region& region, int i, int j) {
    return Rectangle{region.y.pixel_span({i, i + 1}), region.x.pixel_span({j, j + 1})}.area() >
           kLongSum;
  }

  static DETOPS_INLINE int64_t slices(const Maps& pooled) { return pooled.area(); }

  static DETOPS_INLINE int64_t slice_of(int i, int j, const Maps& pooled) {
    return int64_t{i} * pooled.width + j;
  }

  template <class Region>
  static DETOPS_INLINE Rectangle pixels(const Region& region, int64_t slice, const Maps& pooled) {
    const int j = unravel(slice, pooled.width), i = static_cast<int>(slice);
    return {region.y.pixel_span({i, i + 1}), region.x.pixel_span({j, j + 1})};
  }

  template <class Region, class Visit>
  static DETOPS_INLINE void for_each_tap(const Region& region, int i, int j, Visit visit) {
    for_each_tap_in({{0, region.y.size}, {0, region.x.size}}, region, i, j, visit);
  }

  template <class Region, class Visit>
  static DETOPS_INLINE void for_each_bin(const Region& region, int64_t slice, int y, int x,
                                         const Maps& pooled, Visit visit) {
    const int j = unravel(slice, pooled.width), i = static_cast<int>(slice);
    for_each_tap_in({{y, y + 1}, {x, x + 1}}, region, i, j,
                    [&](int, int, auto weight) { visit(i, j, weight); });
  }

 private:
  template <class Region, class Visit>
  static DETOPS_INLINE void for_each_tap_in(Rectangle window, const Region& region, int i, int j,
                                            Visit visit) {
    region.y.for_each_tap(i, window.rows, [&](int y, auto down) {
      region.x.for_each_tap(j, window.columns,
                            [&](int x, auto across) { visit(y, x, down * across); });
    });
  }
};

// Calls body(Coord, boxes).
template <class Body>
void with_boxes(const PsRois& rois, Body body) {
  with_type(ComputeTypes{}, rois.rois.dtype, [&](auto coord) {
    if (rois.sampled) {
      body(coord, PsBoxes<SampledAxis>{rois});
    } else {
      body(coord, PsBoxes<SnappedAxis>{rois});
    }
  });
}

struct PsForward {
  Maps input;
  PsRois rois;
  Maps output;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct PsBackward {
  Maps grad_output;
  PsRois rois;
  Maps grad_input;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
