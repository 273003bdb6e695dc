// Rotated boxes and their overlap.
//
// Note [Rotated overlap]
// In the frame of box a, clamp the outline of b onto a, point by point. The result is a closed
// curve around exactly the intersection, so by Green's theorem
//
//   intersection = the integral along b's outline of  clamp(x) d clamp(y).
//
// Each edge has a closed form that is continuous in the corners. No polygon is built and nothing is
// sorted, so shared edges and corners need no tolerance, and whole vectors of pairs take one path.
// It is float64 for every dtype: a thin box far from the origin needs the digits.
#pragma once

#include "core/box.h"
#include "core/elementary.h"
#include "core/maximum.h"

namespace detops {

// Real is double, or a vector of them. The width runs along (cos, -sin), as y points down.
template <class Real>
struct RotatedBox {
  using Number = Real;
  static constexpr int kValues = 5;

  Real x, y, half_width, half_height, cos, sin;

  // From (cx, cy, w, h, degrees). A negative side counts as 0, and a non-finite box is all NaN.
  static DETOPS_INLINE RotatedBox from(const Real* v) {
    constexpr Real kLost = kNaN<Real>;
    if (!all_finite(v[0], v[1], v[2], v[3], v[4])) {
      return {kLost, kLost, kLost, kLost, kLost, kLost};
    }
    const Turn<Real> turn = turn_by(v[4]);
    return {v[0], v[1], greater<Real>(v[2], 0) / 2, greater<Real>(v[3], 0) / 2, turn.cos, turn.sin};
  }

  DETOPS_INLINE Real area() const { return Real(4) * half_width * half_height; }
  DETOPS_INLINE bool finite() const { return x == x; }

  // What the bounds add on every side, to cover rounding.
  DETOPS_INLINE Real slack() const {
    return 1e-14 * (std::abs(x) + std::abs(y) + half_width + half_height);
  }

  DETOPS_INLINE Box<Real> bounds() const {
    const Real across = half_width * std::abs(cos) + half_height * std::abs(sin) + slack();
    const Real down = half_width * std::abs(sin) + half_height * std::abs(cos) + slack();
    return {x - across, y - down, x + across, y + down};
  }
};

template <class Shape>
inline constexpr bool kRotated = std::is_same_v<Shape, RotatedBox<double>>;

template <class Real>
class RotatedPair {
 public:
  DETOPS_INLINE RotatedPair(const RotatedBox<Real>& a, const RotatedBox<Real>& b) : a_(a), b_(b) {
    const Real dx = b.x - a.x, dy = b.y - a.y, zero(0);
    x_ = dx * a.cos - dy * a.sin;
    y_ = dx * a.sin + dy * a.cos;
    sin_ = b.sin * a.cos - b.cos * a.sin;
    // Parallel boxes are so exactly, which makes the IoU of a box with itself exactly 1.
    cos_ = choose(sin_ == zero, Real(1), b.cos * a.cos + b.sin * a.sin);
  }

  // Whether no side of either box separates them. False for a non-finite box.
  DETOPS_INLINE auto meets() const {
    const Real cos = magnitude(cos_), sin = magnitude(sin_);
    const auto within = [&](Real offset, Real half, Real along, Real across) {
      return magnitude(offset) < half + (along * cos + across * sin);
    };
    return within(x_, a_.half_width, b_.half_width, b_.half_height) &
           within(y_, a_.half_height, b_.half_height, b_.half_width) &
           within(x_ * cos_ - y_ * sin_, b_.half_width, a_.half_width, a_.half_height) &
           within(x_ * sin_ + y_ * cos_, b_.half_height, a_.half_height, a_.half_width);
  }

  // 0, or NaN for a non-finite box.
  DETOPS_INLINE Real iou_if_apart() const { return (a_.x - a_.x) + (b_.x - b_.x); }

  DETOPS_INLINE Real iou() const {
    const Real zero(0), smaller = lesser(a_.area(), b_.area());
    const Real wx = b_.half_width * cos_, wy = zero - b_.half_width * sin_;
    const Real hx = b_.half_height * sin_, hy = b_.half_height * cos_;
    const Real xs[] = {x_ + (wx - hx), x_ + (wx + hx), x_ - (wx - hx), x_ - (wx + hx)};
    const Real ys[] = {y_ + (wy - hy), y_ + (wy + hy), y_ - (wy - hy), y_ - (wy + hy)};
    Real sum = zero;
    DETOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      sum = sum + along_edge(xs[i], ys[i], xs[(i + 1) % 4], ys[(i + 1) % 4]);
    }
    const Real shared = lesser(magnitude(sum), smaller);
    return choose(meets() & (smaller > zero), shared / ((a_.area() + b_.area()) - shared),
                  iou_if_apart());
  }

 private:
  template <class Mask>
  static DETOPS_INLINE Real choose(Mask first, Real a, Real b) {
    return Order<Real>::choose(first, a, b);
  }

  static DETOPS_INLINE Real magnitude(Real value) { return greater(value, Real(0) - value); }

  static DETOPS_INLINE Real clamp_to(Real half, Real value) {
    return clamp(value, Real(0) - half, half);
  }

  // One edge's part of the integral of Note [Rotated overlap].
  DETOPS_INLINE Real along_edge(Real x0, Real y0, Real x1, Real y1) const {
    const Real zero(0), half = a_.half_width;
    // The part of the edge between a's top and bottom spans the x from `low` to `high`.
    const Real from_y = clamp_to(a_.half_height, y0), to_y = clamp_to(a_.half_height, y1);
    const Real slope = (x1 - x0) / (y1 - y0);
    const Real from_x = x0 + (from_y - y0) * slope, to_x = x1 + (to_y - y1) * slope;
    const Real low = lesser(from_x, to_x), high = greater(from_x, to_x);

    // The mean of clamp(x) weighs three stretches: left of a, within it, and right of it.
    const Real first = clamp_to(half, low), last = clamp_to(half, high), inside = last - first;
    const Real left = greater(lesser(first, high) - low, zero);
    const Real right = greater(high - greater(last, low), zero);
    const Real length = left + inside + right;
    const Real moment = half * (right - left) + inside * (first + last) * Real(0.5);
    const Real mean = choose(length > zero, moment / length, first);
    return choose(from_y == to_y, zero, mean * (to_y - from_y));
  }

  RotatedBox<Real> a_, b_;
  Real x_, y_, cos_, sin_;  // of b, in the frame of a
};

// For scalars. Most pairs are apart, and skip the integral.
DETOPS_INLINE double iou(const RotatedBox<double>& a, const RotatedBox<double>& b) {
  const RotatedPair<double> pair(a, b);
  return pair.meets() ? pair.iou() : pair.iou_if_apart();
}

}  // namespace detops
