// Adds the gradient of each pooled maximum onto the place it came from. See Note [Winners].
#pragma once

#include "core/maps.h"
#include "core/target.h"

namespace detops {

// Where a winner's gradient goes: one pixel, or the four around a bilinear sample.
template <class S>
struct Destination {
  int y = -1, x = 0;
  S down = 0, across = 0, gradient = 0;

  DETOPS_INLINE bool has(int corner) const {
    return y >= 0 && (corner / 2 == 0 || down != 0) && (corner % 2 == 0 || across != 0);
  }

  DETOPS_INLINE int64_t pixel(const Maps& maps, int corner) const {
    return int64_t{y + corner / 2} * maps.width + x + corner % 2;
  }

  DETOPS_INLINE S share(int corner) const {
    return gradient * ((corner / 2 ? down : 1 - down) * (corner % 2 ? across : 1 - across));
  }
};

template <class S>
DETOPS_INLINE bool lies_on(const Maps& maps, S y, S x) {
  return (y >= 0) & (y <= maps.height - 1) & (x >= 0) & (x <= maps.width - 1);
}

// All three maps are dense, and of one dtype: float32 or float64.
struct SpreadToWinners {
  Maps grad, winners;
  const int64_t* images;  // [K]; a box with an image out of range is skipped
  Maps sums;

  // Whether there are three planes of winners. With two, they are whole pixels.
  DETOPS_INLINE bool samples() const { return winners.height > 2 * grad.height; }

  // The winner's planes are `plane` elements apart.
  template <class S>
  DETOPS_INLINE Destination<S> destination(const S* winner, int64_t plane, S gradient) const {
    const S y = winner[0], x = winner[plane];
    if (!lies_on(sums, y, x)) return {};
    const int row = static_cast<int>(y), column = static_cast<int>(x);

    if (!samples()) return {row, column, 0, 0, gradient};
    return {row, column, y - row, x - column, winner[2 * plane] * gradient};
  }

  template <Target>
  void run(Context&) const;
};

}  // namespace detops
