// TensorFlow's crop and resize: one sample per output pixel, the first and last on the box's edges.
// It is separable, so it runs on RoIAlign's kernels. See Note [Separable taps].
#pragma once

#include "core/maps.h"
#include "core/region.h"
#include "core/target.h"

namespace detops {

enum class Lookup : uint8_t {
  kLinear,
  kNearest,
  kSlope,  // the derivative of kLinear by position, for the gradient of the boxes
};

template <class Coord>
struct CropAxis {
  Coord first, step, last;
  int samples, size;
  Lookup lookup;

  static DETOPS_INLINE CropAxis over(Coord low, Coord high, int samples, int size, Lookup lookup) {
    const auto span = static_cast<Coord>(size - 1);
    if (samples > 1) {
      return {low * span, (high - low) * span / (samples - 1), high * span, samples, size, lookup};
    }
    const Coord middle = Coord(0.5) * (low + high) * span;
    return {middle, 0, middle, samples, size, lookup};
  }

  // The last sample is placed directly, since rounding in the steps could push it off the image.
  DETOPS_INLINE Coord position(int i) const { return i == samples - 1 ? last : first + i * step; }

  template <class Visit>
  DETOPS_INLINE void for_each_tap(int i, Span window, Visit visit) const {
    const Coord at = position(i);
    if (!(at >= 0 && at <= size - 1)) return;
    const auto emit = [&](int pixel, Coord weight) {
      if (window.contains(pixel)) visit(pixel, weight);
    };
    const int low = static_cast<int>(at);
    const Coord fraction = at - low;
    if (lookup == Lookup::kNearest) {
      emit(low + (fraction >= Coord(0.5)), 1);
    } else if (lookup == Lookup::kLinear) {
      emit(low, 1 - fraction);
      if (fraction > 0) emit(low + 1, fraction);
    } else if (size > 1) {
      emit(min_of(low, size - 2), -1);
      emit(min_of(low, size - 2) + 1, 1);
    }
  }
};

struct CropBoxes {
  Array boxes;            // [K, 4]: y1, x1, y2, x2 as fractions of the image
  const int64_t* images;  // [K]
  Lookup down, across;

  template <class Coord>
  DETOPS_INLINE Region<CropAxis<Coord>> region_of(int64_t row, const Pyramid& pyramid,
                                                  const Maps& crops) const {
    const Maps& maps = pyramid.level[0];
    if (images[row] < 0 || images[row] >= maps.batch) return {RoiStatus::kPadding};
    const Coord* box = boxes.as<Coord>() + 4 * row;
    const auto y = CropAxis<Coord>::over(box[0], box[2], crops.height, maps.height, down);
    const auto x = CropAxis<Coord>::over(box[1], box[3], crops.width, maps.width, across);
    if (!all_finite(y.first, y.step, y.last, x.first, x.step, x.last))
      return {RoiStatus::kNonFinite};
    return {RoiStatus::kPooled, 0, images[row], y, x};
  }
};

struct CropForward {
  Pyramid image;
  CropBoxes boxes;
  double extrapolation_value;
  Maps crops;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct CropBackward {
  Maps grad_crops;
  CropBoxes boxes;
  Pyramid grad_image;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
