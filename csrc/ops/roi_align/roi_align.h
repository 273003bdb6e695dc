// RoIAlign: each box is cut into bins, and a bin is the mean of a grid of bilinear samples.
#pragma once

#include "core/bin_axis.h"
#include "core/box.h"
#include "core/maps.h"
#include "core/region.h"
#include "core/target.h"

namespace detops {

// How box coordinates become positions on the map.
enum class Convention : uint8_t {
  kLegacy,   // scaled; a side is at least one pixel
  kAligned,  // scaled, then moved by half a pixel so that pixel centres lie at i + 0.5
};

struct RoiAlignBoxes {
  Array rois;  // [K, 5]: batch index, x1, y1, x2, y2
  Convention convention;
  int sampling_ratio;
  double scale[kMaxLevels];

  template <class Real>
  DETOPS_INLINE Region<BinAxis<Real>> place(int64_t row, const Pyramid& pyramid,
                                            const Maps& pooled) const {
    const Real* roi = rois.as<Real>() + 5 * row;
    const Fate fate = fate_of_index(roi[0], pyramid.level[0].batch, StrayIndex::kRefused);
    if (fate != Fate::kPooled) return {fate};
    const auto box = Box<Real>::from(roi + 1);
    const int level = 0;
    const Maps& maps = pyramid.level[level];
    const auto y = axis(box.y1, box.y2, level, pooled.height, maps.height);
    const auto x = axis(box.x1, box.x2, level, pooled.width, maps.width);
    if (!box.finite() || !all_finite(y.start, y.bin_size, x.start, x.bin_size)) {
      return {Fate::kNonFinite};
    }
    return {fate, level, static_cast<int64_t>(roi[0]), y, x};
  }

 private:
  template <class Real>
  DETOPS_INLINE BinAxis<Real> axis(Real low, Real high, int level, int bins, int size) const {
    const Real factor = static_cast<Real>(scale[level]);
    const Real shift = convention == Convention::kAligned ? Real(0.5) : Real(0);
    const Real start = low * factor - shift;
    Real length = (high * factor - shift) - start;
    if (convention == Convention::kLegacy) length = greater(length, Real(1));
    return BinAxis<Real>::over(start, length, bins, sampling_ratio, size);
  }
};

struct RoiAlignForward {
  Pyramid input;
  RoiAlignBoxes boxes;
  Maps output;

  template <Target>
  void run(Context&) const;
};

struct RoiAlignBackward {
  Maps grad_output;
  RoiAlignBoxes boxes;
  Pyramid grad_input;

  template <Target>
  void run(Context&) const;
};

}  // namespace detops
