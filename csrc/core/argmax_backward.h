// Adds the gradient of each pooled maximum onto the place it came from. See Note [Argmax].
#pragma once

#include "core/maps.h"
#include "core/target.h"

namespace detops {

// Where the gradient of a maximum goes: one pixel, or the four around a bilinear sample.
template <class Acc>
struct Destination {
  int y = -1, x = 0;
  Acc down = 0, across = 0, gradient = 0;

  DETOPS_INLINE bool has(int corner) const {
    return y >= 0 && (corner / 2 == 0 || down != 0) && (corner % 2 == 0 || across != 0);
  }

  DETOPS_INLINE int64_t pixel(const Maps& maps, int corner) const {
    return int64_t{y + corner / 2} * maps.width + x + corner % 2;
  }

  DETOPS_INLINE Acc share(int corner) const {
    return gradient * ((corner / 2 ? down : 1 - down) * (corner % 2 ? across : 1 - across));
  }
};

template <class Acc>
DETOPS_INLINE bool lies_on(const Maps& maps, Acc y, Acc x) {
  return (y >= 0) & (y <= maps.height - 1) & (x >= 0) & (x <= maps.width - 1);
}

// All three maps are dense, and of one dtype: float32 or float64.
struct ArgmaxBackward {
  Maps grad, argmax;
  const int64_t* images;  // [K]; a box with an image out of range is skipped
  Maps sums;

  // Whether the maxima are bilinear samples, with three planes of argmax, and not pixels, with two.
  DETOPS_INLINE bool samples() const { return argmax.height > 2 * grad.height; }

  // The planes of `argmax` are `plane` elements apart.
  template <class Acc>
  DETOPS_INLINE Destination<Acc> destination(const Acc* argmax, int64_t plane, Acc gradient) const {
    const Acc y = argmax[0], x = argmax[plane];
    if (!lies_on(sums, y, x)) return {};
    const int row = static_cast<int>(y), column = static_cast<int>(x);

    if (!samples()) return {row, column, 0, 0, gradient};
    return {row, column, y - row, x - column, argmax[2 * plane] * gradient};
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
