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

  DETOPS_INLINE bool between_pixels() const { return down != 0 || across != 0; }

  DETOPS_INLINE bool has(int corner) const {
    return y >= 0 && (corner / 2 == 0 || down != 0) && (corner % 2 == 0 || across != 0);
  }

  DETOPS_INLINE int64_t offset(const Maps& maps, int corner) const {
    return maps.offset(0, 0, y + corner / 2, x + corner % 2);
  }

  DETOPS_INLINE S share(int corner) const {
    return gradient * ((corner / 2 ? down : 1 - down) * (corner % 2 ? across : 1 - across));
  }
};

// All three maps are dense, and of one dtype: float32 or float64.
struct SpreadToWinners {
  Maps grad, winners;
  const int64_t* images;  // [K]; a box with an image out of range is skipped
  Maps sums;              // zero at the start

  // `bin` counts in row-major order.
  template <class S>
  DETOPS_INLINE Destination<S> destination(int64_t box, int64_t channel, int64_t bin) const {
    const int64_t step = winners.dense_pixel_stride(), plane = grad.area() * step;
    const S* winner = winners.at<S>(box, channel) + bin * step;
    const S y = winner[0], x = winner[plane];
    if (!(y >= 0 && y <= sums.height - 1 && x >= 0 && x <= sums.width - 1)) return {};
    const S factor = winners.height > 2 * grad.height ? winner[2 * plane] : 1;
    const int row = static_cast<int>(y), column = static_cast<int>(x);
    return {row, column, y - row, x - column,
            factor * grad.at<S>(box, channel)[bin * grad.dense_pixel_stride()]};
  }

  template <Target>
  void run(Context&) const;
};

}  // namespace detops
