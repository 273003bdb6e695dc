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
#include "core/quad.h"

namespace detops {

// Coord is double, or a vector of them. The width runs along (cos, -sin), as y points down.
template <class T>
struct RotatedBox {
  using Coord = T;
  static constexpr int kValues = 5;

  Coord x, y, half_width, half_height, cos, sin;

  // From (cx, cy, w, h, degrees). A negative side counts as 0, and a non-finite box is all NaN.
  static DETOPS_INLINE RotatedBox from(const Coord* v) {
    constexpr Coord kUnknown = kNaN<Coord>;
    if (!all_finite(v[0], v[1], v[2], v[3], v[4])) {
      return {kUnknown, kUnknown, kUnknown, kUnknown, kUnknown, kUnknown};
    }
    const SinCos<Coord> angle = sin_cos_degrees(v[4]);
    return {v[0],      v[1],     max_of<Coord>(v[2], 0) / 2, max_of<Coord>(v[3], 0) / 2,
            angle.cos, angle.sin};
  }

  DETOPS_INLINE Coord area() const { return Coord(4) * half_width * half_height; }
  DETOPS_INLINE bool finite() const { return x == x; }
  DETOPS_INLINE bool inverted() const { return false; }

  // What the bounds add on every side, to cover rounding.
  DETOPS_INLINE Coord slack() const {
    return 1e-14 * (std::abs(x) + std::abs(y) + half_width + half_height);
  }

  DETOPS_INLINE Box<Coord> bounds() const {
    const Coord across = half_width * std::abs(cos) + half_height * std::abs(sin) + slack();
    const Coord down = half_width * std::abs(sin) + half_height * std::abs(cos) + slack();
    return {x - across, y - down, x + across, y + down};
  }
};

// Box b in the frame of box a.
template <class Coord>
class RotatedPair {
 public:
  DETOPS_INLINE RotatedPair(const RotatedBox<Coord>& a, const RotatedBox<Coord>& b) : a_(a), b_(b) {
    const Coord dx = b.x - a.x, dy = b.y - a.y, zero(0);
    x_ = dx * a.cos - dy * a.sin;
    y_ = dx * a.sin + dy * a.cos;
    sin_ = b.sin * a.cos - b.cos * a.sin;
    // For parallel boxes the cosine is set to exactly 1, so that a box has an IoU of 1 with itself.
    cos_ = choose(sin_ == zero, Coord(1), b.cos * a.cos + b.sin * a.sin);
  }

  // Whether no side of either box separates them. False for a non-finite box.
  DETOPS_INLINE auto meets() const {
    const Coord cos = magnitude(cos_), sin = magnitude(sin_);
    const auto within = [&](Coord offset, Coord half, Coord along, Coord across) {
      return magnitude(offset) < half + (along * cos + across * sin);
    };
    const auto by_a_x = within(x_, a_.half_width, b_.half_width, b_.half_height);
    const auto by_a_y = within(y_, a_.half_height, b_.half_height, b_.half_width);
    const auto by_b_x = within(x_ * cos_ - y_ * sin_, b_.half_width, a_.half_width, a_.half_height);
    const auto by_b_y =
        within(x_ * sin_ + y_ * cos_, b_.half_height, a_.half_height, a_.half_width);
    return by_a_x & by_a_y & by_b_x & by_b_y;
  }

  DETOPS_INLINE Quad<Coord> first_outline() const {
    const Coord zero(0);
    return outline(a_, zero, zero, Coord(1), zero);
  }

  DETOPS_INLINE Quad<Coord> second_outline() const { return outline(b_, x_, y_, cos_, sin_); }

  // The cosine and sine of the angle from a to b.
  DETOPS_INLINE SinCos<Coord> turn() const { return {cos_, sin_}; }

  // The shared area. It is valid only where meets() holds.
  DETOPS_INLINE Coord intersection() const {
    const Quad<Coord> b = second_outline();
    Coord sum(0);
    DETOPS_UNROLL
    for (int i = 0; i < 4; ++i) {
      sum = sum + along_edge(b.x[i], b.y[i], b.x[(i + 1) % 4], b.y[(i + 1) % 4]);
    }
    const Coord smaller = min_of(a_.area(), b_.area());
    return only_if(smaller > Coord(0), min_of(magnitude(sum), smaller));
  }

 private:
  // The corners lie at (+, -), (+, +), (-, +) and (-, -) of the half sides.
  static DETOPS_INLINE Quad<Coord> outline(const RotatedBox<Coord>& box, Coord x, Coord y,
                                           Coord cos, Coord sin) {
    const Coord wx = box.half_width * cos, wy = Coord(0) - box.half_width * sin;
    const Coord hx = box.half_height * sin, hy = box.half_height * cos;
    return {{x + (wx - hx), x + (wx + hx), x - (wx - hx), x - (wx + hx)},
            {y + (wy - hy), y + (wy + hy), y - (wy - hy), y - (wy + hy)},
            box.area()};
  }

  static DETOPS_INLINE Coord clamp_to(Coord half, Coord value) {
    return clamp(value, Coord(0) - half, half);
  }

  // One edge's part of the integral of Note [Rotated overlap].
  DETOPS_INLINE Coord along_edge(Coord x0, Coord y0, Coord x1, Coord y1) const {
    const Coord zero(0), half = a_.half_width;
    // The part of the edge between a's top and bottom spans the x from `low` to `high`.
    const Coord from_y = clamp_to(a_.half_height, y0), to_y = clamp_to(a_.half_height, y1);
    const Coord slope = (x1 - x0) / (y1 - y0);
    const Coord from_x = x0 + (from_y - y0) * slope, to_x = x1 + (to_y - y1) * slope;
    const Coord low = min_of(from_x, to_x), high = max_of(from_x, to_x);

    // The mean of clamp(x) weighs three stretches: left of a, within it, and right of it.
    const Coord first = clamp_to(half, low), last = clamp_to(half, high), inside = last - first;
    const Coord left = max_of(min_of(first, high) - low, zero);
    const Coord right = max_of(high - max_of(last, low), zero);
    const Coord length = left + inside + right;
    const Coord moment = half * (right - left) + inside * (first + last) * Coord(0.5);
    const Coord mean = choose(length > zero, moment / length, first);
    return choose(from_y == to_y, zero, mean * (to_y - from_y));
  }

  RotatedBox<Coord> a_, b_;
  Coord x_, y_, cos_, sin_;  // of b, in the frame of a
};

// Most pairs are apart, and skip the integral.
template <class Coord>
DETOPS_INLINE Coord intersection(const RotatedBox<Coord>& a, const RotatedBox<Coord>& b) {
  const RotatedPair<Coord> pair(a, b);
  const auto meets = pair.meets();
  return any_lane<Coord>(meets) ? only_if(meets, pair.intersection()) : Coord(0);
}

}  // namespace detops
