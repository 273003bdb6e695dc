// Quadrilaterals and their overlap.
//
// Note [Polygon overlap]
// Take each edge as the graph of a function of x, with the sign s of its direction along x. Then
//
//   intersection = | the sum over pairs of edges of  s s' * the integral of |f - f'| dx | / 2,
//
// where each integral spans the x that both edges cover. As in Note [Rotated overlap], every term
// is continuous in the corners, so there is no clipping and no tolerance. Either direction works,
// and so does a concave outline. Replacing |f - f'| by the sign of f - f' gives the derivative
// along y, which two coinciding edges share equally. Swapping the axes gives the one along x.
#pragma once

#include "core/box.h"
#include "core/lanewise.h"

namespace detops {

// Coord is double, or a vector of them.
template <class T>
struct Quad {
  using Coord = T;
  static constexpr int kValues = 8;

  Coord x[4], y[4];
  Coord signed_area;

  // From four (x, y). The area is NaN unless they are finite.
  static DETOPS_INLINE Quad from(const Coord* v) {
    const Coord area = ((v[4] - v[0]) * (v[7] - v[3]) - (v[5] - v[1]) * (v[6] - v[2])) / 2;
    return {{v[0], v[2], v[4], v[6]}, {v[1], v[3], v[5], v[7]}, area + nan_unless_finite(area)};
  }

  DETOPS_INLINE Coord area() const { return magnitude(signed_area); }
  DETOPS_INLINE bool finite() const { return signed_area == signed_area; }
  DETOPS_INLINE bool inverted() const { return false; }

  DETOPS_INLINE Box<Coord> bounds() const {
    return {min_of(min_of(x[0], x[1]), min_of(x[2], x[3])),
            min_of(min_of(y[0], y[1]), min_of(y[2], y[3])),
            max_of(max_of(x[0], x[1]), max_of(x[2], x[3])),
            max_of(max_of(y[0], y[1]), max_of(y[2], y[3]))};
  }

  // The cross product of the first edge with the way from its start to a point.
  DETOPS_INLINE Coord side_of(Coord at_x, Coord at_y) const {
    return (x[1] - x[0]) * (at_y - y[0]) - (y[1] - y[0]) * (at_x - x[0]);
  }

  DETOPS_INLINE Quad transposed() const {
    return {{y[0], y[1], y[2], y[3]}, {x[0], x[1], x[2], x[3]}, Coord(0) - signed_area};
  }

  // Starts from the next corner. Loops turn the outline instead of indexing it, so that they need
  // not be unrolled to keep it in registers.
  DETOPS_INLINE Quad turned() const {
    return {{x[1], x[2], x[3], x[0]}, {y[1], y[2], y[3], y[0]}, signed_area};
  }
};

// An edge as a function of x. A vertical one covers no x, so its slope is never used.
template <class Coord>
struct Edge {
  Coord x, y, run, slope, left, right;

  static DETOPS_INLINE Edge first_of(const Quad<Coord>& quad) {
    const Coord x = quad.x[0], y = quad.y[0], run = quad.x[1] - x;
    return {x, y, run, (quad.y[1] - y) / run, min_of(x, quad.x[1]), max_of(x, quad.x[1])};
  }
};

// The x that two edges share, and how far the first lies from the second along y at both ends.
template <class Coord>
struct EdgeGap {
  Coord left, width, at_left, at_right;
  Coord direction;  // 1 if the edges run the same way, and otherwise -1

  DETOPS_INLINE EdgeGap(const Edge<Coord>& a, const Edge<Coord>& b) {
    const auto at = [&](Coord x) {
      return (a.y - b.y) + ((x - a.x) * a.slope - (x - b.x) * b.slope);
    };
    const Coord right = min_of(a.right, b.right);
    left = max_of(a.left, b.left);
    width = right - left;
    at_left = at(left);
    at_right = at(right);
    direction = sign(a.run) * sign(b.run);
  }

  DETOPS_INLINE auto exists() const { return width > Coord(0); }

  // Where the edges cross, as a share of the width. The value is meaningless if they do not cross.
  DETOPS_INLINE Coord crossing() const {
    const Coord both = magnitude(at_left) + magnitude(at_right);
    return only_if(both > Coord(0), magnitude(at_left) / both);
  }

  DETOPS_INLINE Coord area() const {
    const Coord first = magnitude(at_left), last = magnitude(at_right), share = crossing();
    const Coord crossed = first * share + last * (Coord(1) - share);
    return choose(at_left * at_right < Coord(0), crossed, first + last) * width * Coord(0.5);
  }
};

// Calls visit(gap) for `edge` and each edge of `quad`.
template <class Coord, class Visit>
DETOPS_INLINE void for_each_gap(const Edge<Coord>& edge, Quad<Coord> quad, Visit visit) {
  DETOPS_ROLLED
  for (int i = 0; i < 4; ++i, quad = quad.turned()) {
    visit(EdgeGap<Coord>(edge, Edge<Coord>::first_of(quad)));
  }
}

// Positive unless all of `b` lies beyond all of `a`, as seen across some edge of `a`.
template <class Coord>
DETOPS_INLINE Coord least_penetration(Quad<Coord> a, const Quad<Coord>& b) {
  const Coord inwards = sign(a.signed_area);
  Coord least(kInfinity<LaneOf<Coord>>);
  DETOPS_ROLLED
  for (int i = 0; i < 4; ++i, a = a.turned()) {
    const auto depth = [&](const Quad<Coord>& of, int k) {
      return inwards * a.side_of(of.x[k], of.y[k]);
    };
    const Coord own = min_of(Coord(0), min_of(depth(a, 2), depth(a, 3)));
    const Coord other = max_of(max_of(depth(b, 0), depth(b, 1)), max_of(depth(b, 2), depth(b, 3)));
    // A repeated corner, as in a triangle, makes no edge.
    const auto repeated = (a.x[0] == a.x[1]) & (a.y[0] == a.y[1]);
    least = choose(repeated, least, min_of(least, other - own));
  }
  return least;
}

// Exactly 0 for convex outlines that are apart. The smaller loop of an outline that crosses itself
// counts against the larger, so this may be negative, or exceed the area of either.
template <class Coord>
DETOPS_INLINE Coord signed_intersection(Quad<Coord> a, const Quad<Coord>& b) {
  const Coord zero(0);
  const auto near = (intersection(a.bounds(), b.bounds()) > zero) & (a.area() * b.area() > zero);
  if (!any_lane<Coord>(near)) return zero;
  const auto meets = near & (min_of(least_penetration(a, b), least_penetration(b, a)) > zero);
  if (!any_lane<Coord>(meets)) return zero;
  Coord sum = zero;
  DETOPS_ROLLED
  for (int i = 0; i < 4; ++i, a = a.turned()) {
    for_each_gap(Edge<Coord>::first_of(a), b, [&](const EdgeGap<Coord>& gap) {
      sum = sum + only_if(gap.exists(), gap.direction * gap.area());
    });
  }
  return only_if(meets, sum * Coord(-0.5) * sign(a.signed_area) * sign(b.signed_area));
}

template <class Coord>
DETOPS_INLINE Coord intersection(const Quad<Coord>& a, const Quad<Coord>& b) {
  return min_of(magnitude(signed_intersection(a, b)), min_of(a.area(), b.area()));
}

}  // namespace detops
