// Axis-aligned boxes and their overlap.
//
// Note [Exact IoU]
// NMS and matching turn the last bit of an IoU into a different list of indices. Every back end
// therefore evaluates inter / ((a + b) - inter) in that order, with a true division, and the build
// forbids the compilers to fuse a multiply into an add.
#pragma once

#include "core/portable.h"

namespace detops {

template <class Real>
struct Box {
  using Number = Real;
  static constexpr int kValues = 4;  // that `from` reads

  Real x1, y1, x2, y2;

  static DETOPS_INLINE Box from(const Real* corners) {
    return {corners[0], corners[1], corners[2], corners[3]};
  }

  DETOPS_INLINE Real width() const { return x2 - x1; }
  DETOPS_INLINE Real height() const { return y2 - y1; }
  DETOPS_INLINE Real area() const { return width() * height(); }
  DETOPS_INLINE bool finite() const { return all_finite(x1, y1, x2, y2); }
  DETOPS_INLINE Box bounds() const { return *this; }
};

// Real is a scalar or a SIMD vector.
template <class Real>
DETOPS_INLINE Real intersection(const Box<Real>& a, const Box<Real>& b) {
  const Real width = greater(Real(0), lesser(a.x2, b.x2) - greater(a.x1, b.x1));
  const Real height = greater(Real(0), lesser(a.y2, b.y2) - greater(a.y1, b.y1));
  return width * height;
}

template <class Real>
DETOPS_INLINE Real iou(const Box<Real>& a, const Box<Real>& b) {
  const Real shared = intersection(a, b);
  return shared / ((a.area() + b.area()) - shared);
}

// The Real t for which `x > t` says what `double(x) > threshold` says, for every Real x.
template <class Real>
Real exact_threshold(double threshold) {
  const Real rounded = static_cast<Real>(threshold);
  return rounded > threshold ? std::nextafter(rounded, -kInfinity<Real>) : rounded;
}

}  // namespace detops
