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
  kLegacy,      // scaled; a side is at least one pixel
  kAligned,     // scaled, then moved by half a pixel so that pixel centres lie at i + 0.5
  kNormalized,  // scaled, then taken as fractions of the map, whose far borders fade
};

struct RoiAlignBoxes {
  Array rois;  // [K, 5]: batch index, x1, y1, x2, y2
  Convention convention;
  int sampling_ratio;
  double scale[kMaxLevels];
  double least_area[kMaxLevels];  // of a box that is pooled from this level or a later one

  DETOPS_INLINE StrayIndex stray() const {
    return convention == Convention::kNormalized ? StrayIndex::kPadding : StrayIndex::kRefused;
  }

  template <class Real>
  DETOPS_INLINE Region<BinAxis<Real>> place(int64_t row, const Pyramid& pyramid,
                                            const Maps& pooled) const {
    const Real* roi = rois.as<Real>() + 5 * row;
    const Fate fate = fate_of_index(roi[0], pyramid.level[0].batch, stray());
    if (fate != Fate::kPooled) return {fate};
    const auto box = Box<Real>::from(roi + 1);
    int level = 0;
    while (level + 1 < pyramid.levels && box.area() >= static_cast<Real>(least_area[level + 1])) {
      ++level;
    }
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
    if (convention == Convention::kNormalized) {
      const Real start = low * factor * size, end = high * factor * size;
      return BinAxis<Real>::over(start, end - start, bins, sampling_ratio, size, Border::kFade);
    }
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

enum class Reduction : uint8_t {
  kMean,
  kLargestSample,
  kLargestTerm,  // of the four weighted corners of any sample, which is what ONNX calls max
};

struct RoiAlignMaximum {
  static constexpr int kWinnerPlanes = 3;

  Pyramid input;  // one level; with `locate`, in float32 or float64
  RoiAlignBoxes boxes;
  Reduction reduction;
  bool locate;  // whether `output` takes the winners; see Note [Winners]
  Maps bins, output;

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
