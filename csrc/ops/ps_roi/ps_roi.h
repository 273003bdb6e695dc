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

// Satisfies the concept SeparableBoxes.
template <template <class> class Axis>
struct PsBoxes : PsRois {
  template <class Coord>
  DETOPS_INLINE Region<Axis<Coord>> region_of(int64_t row, const Pyramid& pyramid,
                                              const Maps& pooled) const {
    const Maps& maps = pyramid.level[0];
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
};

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
