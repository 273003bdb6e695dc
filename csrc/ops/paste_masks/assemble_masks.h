// The masks of YOLACT and YOLO: a mix of prototypes, resized to the image, tested above 0, and cut
// to a box. No multiply is fused into an add, so every device finds the same pixels.
#pragma once

#include "core/maps.h"
#include "core/packed_masks.h"
#include "ops/paste_masks/resize.h"

namespace detops {

template <class T>
struct MixedMask {
  using Acc = T;
  using Coord = T;

  const Maps& prototypes;
  const Acc* coefficients;
  Rectangle box;
  Coord row_step, column_step;

  DETOPS_INLINE Rectangle window() const { return box; }

  DETOPS_INLINE Sample<Coord> source_row(int y) const {
    return source(y, row_step, prototypes.height);
  }

  DETOPS_INLINE Sample<Coord> source_column(int x) const {
    return source(x, column_step, prototypes.width);
  }

  // The last row and column repeat.
  DETOPS_INLINE const Acc* first_prototype(int y) const {
    return prototypes.at<Acc>(0, 0, min_of(y, prototypes.height - 1));
  }

  DETOPS_INLINE int next_column(int x) const { return min_of(x + 1, prototypes.width - 1); }

  DETOPS_INLINE Acc along_row(int y, Sample<Coord> x) const {
    const Acc* row = first_prototype(y);
    Acc left = 0, right = 0;
    for (int64_t i = 0; i < prototypes.channels; ++i, row += prototypes.channel_stride) {
      left += coefficients[i] * row[x.low];
      right += coefficients[i] * row[next_column(x.low)];
    }
    return blend(left, right, x);
  }

 private:
  // As torch's interpolate with align_corners=False.
  static DETOPS_INLINE Sample<Coord> source(int pixel, Coord step, int size) {
    const Coord at = clamp<Coord>(step * (pixel + Coord(0.5)) - Coord(0.5), 0, size - 1);
    const int low = static_cast<int>(at);
    return {low, at - low};
  }
};

struct AssembleMasks {
  Maps prototypes;     // one contiguous image, in float32 or float64
  Array coefficients;  // [count, channels], of that dtype
  Array boxes;         // [count, 4]
  ByteMasks masks;

  template <class Acc>
  DETOPS_INLINE MixedMask<Acc> mask(int64_t index) const {
    // The pixels with low <= pixel < high, which are none if either is NaN.
    const auto between = [&](int axis, int size) {
      const auto low = load_real<double>(boxes, 4 * index + axis);
      const auto high = load_real<double>(boxes, 4 * index + 2 + axis);
      const auto pixel = [&](double at) {
        return static_cast<int>(std::ceil(clamp<double>(at, 0, size)));
      };
      return low < high ? Span{pixel(low), pixel(high)} : Span{};
    };
    return {prototypes,
            coefficients.as<Acc>() + index * prototypes.channels,
            {between(1, masks.height), between(0, masks.width)},
            static_cast<Acc>(prototypes.height) / masks.height,
            static_cast<Acc>(prototypes.width) / masks.width};
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
