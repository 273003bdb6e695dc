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
  double min_area[kMaxLevels];  // of a box that is pooled from this level or a later one
  const int64_t* levels;        // [K], or null to go by area; -1 marks a padding row

  DETOPS_INLINE OutOfRangeIndex out_of_range() const {
    return convention == Convention::kNormalized ? OutOfRangeIndex::kPadding
                                                 : OutOfRangeIndex::kRefused;
  }

  template <class Coord>
  DETOPS_INLINE Region<BinAxis<Coord>> region_of(int64_t row, const Pyramid& pyramid,
                                                 const Maps& pooled) const {
    const Coord* roi = rois.as<Coord>() + 5 * row;
    const RoiStatus status = status_of_index(roi[0], pyramid.level[0].batch, out_of_range());
    if (status != RoiStatus::kPooled) return {status};
    const auto box = Box<Coord>::from(roi + 1);
    if (levels && (levels[row] < 0 || levels[row] >= pyramid.levels)) {
      return {levels[row] == -1 ? RoiStatus::kPadding : RoiStatus::kBadIndex};
    }
    const int level = levels ? static_cast<int>(levels[row]) : level_of(box.area(), pyramid.levels);
    const Maps& maps = pyramid.level[level];
    const auto y = axis(box.y1, box.y2, level, pooled.height, maps.height);
    const auto x = axis(box.x1, box.x2, level, pooled.width, maps.width);
    if (!box.finite() || !all_finite(y.start, y.bin_size, x.start, x.bin_size)) {
      return {RoiStatus::kNonFinite};
    }
    return {status, level, static_cast<int64_t>(roi[0]), y, x};
  }

 private:
  template <class Coord>
  DETOPS_INLINE int level_of(Coord area, int count) const {
    int level = 0;
    while (level + 1 < count && area >= static_cast<Coord>(min_area[level + 1])) ++level;
    return level;
  }

  template <class Coord>
  DETOPS_INLINE BinAxis<Coord> axis(Coord low, Coord high, int level, int bins, int size) const {
    const Coord factor = static_cast<Coord>(scale[level]);
    if (convention == Convention::kNormalized) {
      const Coord start = low * factor * size, end = high * factor * size;
      return BinAxis<Coord>::over(start, end - start, bins, sampling_ratio, size, Border::kFade);
    }
    const Coord shift = convention == Convention::kAligned ? Coord(0.5) : Coord(0);
    const Coord start = low * factor - shift;
    Coord length = (high * factor - shift) - start;
    if (convention == Convention::kLegacy) length = max_of(length, Coord(1));
    return BinAxis<Coord>::over(start, length, bins, sampling_ratio, size);
  }
};

struct RoiAlignForward {
  Pyramid input;
  RoiAlignBoxes boxes;
  Maps output;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

enum class Reduction : uint8_t {
  kMean,
  kLargestSample,
  kLargestTerm,  // of the four weighted corners of any sample, which is what ONNX calls max
};

struct RoiAlignMaximum {
  static constexpr int kArgmaxPlanes = 3;

  Pyramid input;  // one level; for an argmax or float64 boxes, in float32 or float64
  RoiAlignBoxes boxes;
  Reduction reduction;
  bool wants_argmax;  // whether `output` takes the argmax; see Note [Argmax]
  Maps bins, output;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct RoiAlignBackward {
  Maps grad_output;
  RoiAlignBoxes boxes;
  Pyramid grad_input;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
