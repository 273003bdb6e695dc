// The gradient of core/overlap.h's measure, with respect to the first box. Where a minimum or a
// maximum ties, each side takes half, as in torch.
#pragma once

#include "ops/box_overlap/box_overlap.h"

namespace detops {

// The derivatives by a box's values, in the order that Shape::from reads them.
template <class Coord, int kValues>
struct Gradient {
  Coord by[kValues];

  static DETOPS_INLINE Gradient zero() {
    Gradient gradient;
    DETOPS_UNROLL
    for (Coord& value : gradient.by) value = Coord(0);
    return gradient;
  }

  DETOPS_INLINE Gradient operator+(Gradient other) const {
    DETOPS_UNROLL
    for (int i = 0; i < kValues; ++i) other.by[i] = by[i] + other.by[i];
    return other;
  }
};

template <class Shape>
using GradientOf = Gradient<typename Shape::Coord, Shape::kValues>;

// The derivative of min(a, b) by a.
template <class Coord>
DETOPS_INLINE Coord share_of_minimum(Coord a, Coord b) {
  return choose(a < b, Coord(1), only_if(a == b, Coord(0.5)));
}

// The gradients of the intersection, and of the first box's area.
template <class Coord>
struct ByAreas {
  Coord shared, own;

  static DETOPS_INLINE ByAreas of_iou(Coord grad, Coord shared, Coord united) {
    const Coord inverse = Coord(1) / united, by_shared = grad * inverse;
    const Coord by_union = by_shared * (shared * inverse);
    return {by_shared + by_union, Coord(0) - by_union};
  }

  // Differentiates area_ratio.
  static DETOPS_INLINE ByAreas of_ratio(Metric metric, Coord grad, Coord shared, Coord first,
                                        Coord second) {
    const Coord whole =
        denominator(metric, shared, first, second) + nan_unless_finite(first + second);
    ByAreas by = of_iou(grad, shared, whole);
    if (divides_by_one_box(metric)) by.shared = grad / whole;
    if (metric == Metric::kIog) by.own = Coord(0);
    if (metric == Metric::kIos) by.own = by.own * share_of_minimum(first, second);
    const auto empty = whole <= Coord(0);
    return {choose(empty, Coord(0), by.shared), choose(empty, Coord(0), by.own)};
  }
};

// The derivative of a product of kAxes factors by one of them.
template <int kAxes, class Factor>
DETOPS_INLINE auto product_without(int axis, Factor factor) {
  const auto next = factor((axis + 1) % kAxes);
  return kAxes == 2 ? next : next * factor((axis + 2) % kAxes);
}

template <AxisAligned Shape, class Coord = typename Shape::Coord>
DETOPS_INLINE GradientOf<Shape> overlap_gradient(const Shape& a, const Shape& b,
                                                 const Measure<LaneOf<Coord>>& measure,
                                                 Coord grad) {
  constexpr int kAxes = Shape::kAxes;
  const Metric metric = measure.metric;
  const Coord zero(0), eps(measure.area_eps);
  if (measure.as_loss) grad = zero - grad;
  const Coord shared = intersection(a, b), united = (a.area() + b.area()) - shared + eps;
  auto by = metric == Metric::kPlainIou || has_penalty(metric)
                ? ByAreas<Coord>::of_iou(grad, shared, united)
                : ByAreas<Coord>::of_ratio(metric, grad, shared, a.area(), b.area());

  // The penalty depends on the hull's sides, the offset of the centres, and a's own sides.
  const PenaltyTerms<Shape> terms(a, b, measure);
  const auto hull_side = [&](int axis) { return terms.hull_side(axis); };
  const auto own_side = [&](int axis) { return a.high(axis) - a.low(axis); };
  auto by_hull_side = Gradient<Coord, kAxes>::zero(), by_edge = by_hull_side, by_side = by_edge;
  if (metric == Metric::kGiou) {
    const Coord inverse = Coord(1) / (terms.hull() + eps), by_union = grad * inverse;
    by = {by.shared - by_union, by.own + by_union};
    const Coord by_hull = zero - by_union * (united * inverse);
    DETOPS_UNROLL
    for (int k = 0; k < kAxes; ++k) {
      by_hull_side.by[k] = by_hull * product_without<kAxes>(k, hull_side);
    }
  } else if (has_penalty(metric)) {
    const Coord inverse = Coord(1) / terms.squared_diagonal(), by_distance = grad * inverse;
    const Coord by_diagonal = by_distance * (terms.squared_distance() * inverse);
    DETOPS_UNROLL
    for (int k = 0; k < kAxes; ++k) {
      by_hull_side.by[k] = Coord(2) * by_diagonal * hull_side(k);
      by_edge.by[k] = zero - by_distance * terms.offset(k);
    }
  }
  if (kAxes == 2 && metric == Metric::kCiou) {
    // The weight of the mismatch counts as a constant, as in the paper and in torchvision.
    const Coord angle = terms.aspect_angle(), width = own_side(0), height = own_side(1);
    const Coord scaled = Coord(PenaltyTerms<Shape>::kAspectScale) * angle;
    const Coord weight = terms.aspect_weight(shared / united, scaled * angle);
    const Coord by_angle = Coord(2) * grad * weight * scaled;
    const Coord squared = width * width + height * height;
    const Coord least(std::numeric_limits<LaneOf<Coord>>::min());
    const Coord inverse = choose(squared < least, zero, Coord(1) / squared);
    by_side.by[0] = zero - by_angle * (height * inverse);
    by_side.by[1] = by_angle * (width * inverse);
  }

  const auto shared_side = [&](int k) {
    return max_of(zero, min_of(a.high(k), b.high(k)) - max_of(a.low(k), b.low(k)));
  };
  GradientOf<Shape> gradient;
  DETOPS_UNROLL
  for (int k = 0; k < kAxes; ++k) {
    const Coord side = by_side.by[k] + by.own * product_without<kAxes>(k, own_side);
    const Coord inner =
        only_if(shared_side(k) > zero, by.shared * product_without<kAxes>(k, shared_side));
    const Coord outer =
        measure.as_loss ? by_hull_side.by[k] : only_if(hull_side(k) > zero, by_hull_side.by[k]);
    // An edge bounds either the intersection or the hull.
    const auto outwards = [&](Coord inside) {
      return inside * inner + (Coord(1) - inside) * outer;
    };
    gradient.by[k] = by_edge.by[k] - (side + outwards(share_of_minimum(b.low(k), a.low(k))));
    gradient.by[kAxes + k] =
        by_edge.by[k] + (side + outwards(share_of_minimum(a.high(k), b.high(k))));
  }
  return gradient;
}

// The gradient of signed_intersection by the y of each corner of `a`. See Note [Polygon overlap].
template <class Coord>
DETOPS_INLINE Gradient<Coord, 4> intersection_by_y(Quad<Coord> a, const Quad<Coord>& b) {
  const Coord half(0.5), scale = Coord(-0.5) * sign(a.signed_area) * sign(b.signed_area);
  auto corners = Gradient<Coord, 4>::zero();
  DETOPS_ROLLED
  for (int i = 0; i < 4; ++i, a = a.turned()) {
    // The integrals of the gap's sign, and of that times the distance from the edge's start.
    const auto edge = Edge<Coord>::first_of(a);
    Coord total(0), moment(0);
    for_each_gap(edge, b, [&](const EdgeGap<Coord>& gap) {
      const Coord last = sign(gap.at_right), change = sign(gap.at_left) - last;
      const Coord share = gap.crossing(), weight = gap.direction * gap.width;
      const Coord part = weight * (last + change * share);
      const Coord from_left = weight * gap.width * half * (last + change * share * share);
      total = total + only_if(gap.exists(), part);
      moment = moment + only_if(gap.exists(), from_left + (gap.left - edge.x) * part);
    });
    const Coord at_end = only_if(edge.left < edge.right, moment / edge.run);
    const auto& [start, end, third, fourth] = corners.by;
    corners = {{end + scale * at_end, third, fourth, start + scale * (total - at_end)}};
  }
  return corners;
}

// The gradient of signed_intersection by the values of `a`.
template <class Coord>
DETOPS_INLINE Gradient<Coord, 8> intersection_gradient(Quad<Coord> a, Quad<Coord> b) {
  // The second pass transposes both outlines, so one copy of the code gives both derivatives.
  auto by_x = Gradient<Coord, 4>::zero(), by_y = by_x;
  DETOPS_ROLLED
  for (int axis = 0; axis < 2; ++axis, a = a.transposed(), b = b.transposed()) {
    by_y = by_x;
    by_x = intersection_by_y(a, b);
  }
  const auto &x = by_x.by, &y = by_y.by;
  return {{x[0], y[0], x[1], y[1], x[2], y[2], x[3], y[3]}};
}

template <class Coord>
DETOPS_INLINE Gradient<Coord, 5> intersection_gradient(const RotatedBox<Coord>& a,
                                                       const RotatedBox<Coord>& b) {
  // In b's frame, edges that coincide do so exactly.
  const RotatedPair<Coord> pair(b, a);
  const auto corners = intersection_gradient(pair.second_outline(), pair.first_outline());
  const auto [cos, sin] = pair.turn();
  Coord x(0), y(0), by_width(0), by_height(0), torque(0);
  DETOPS_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Coord u(i < 2 ? 1 : -1), v(i == 1 || i == 2 ? 1 : -1);
    const Coord by_x = corners.by[2 * i], by_y = corners.by[2 * i + 1];
    const Coord along = by_x * cos - by_y * sin, across = by_x * sin + by_y * cos;
    x = x + by_x;
    y = y + by_y;
    by_width = by_width + u * along;
    by_height = by_height + v * across;
    torque = torque + (v * a.half_height * along - u * a.half_width * across);
  }
  return {{x * b.cos + y * b.sin, y * b.cos - x * b.sin, by_width * Coord(0.5),
           by_height * Coord(0.5), torque * Coord(kPi / 180)}};
}

template <class Coord>
DETOPS_INLINE Gradient<Coord, 8> area_gradient(const Quad<Coord>& a) {
  const Coord half = Coord(0.5) * sign(a.signed_area);
  Gradient<Coord, 8> gradient;
  DETOPS_UNROLL
  for (int i = 0; i < 4; ++i) {
    gradient.by[2 * i] = half * (a.y[(i + 1) % 4] - a.y[(i + 3) % 4]);
    gradient.by[2 * i + 1] = half * (a.x[(i + 3) % 4] - a.x[(i + 1) % 4]);
  }
  return gradient;
}

template <class Coord>
DETOPS_INLINE Gradient<Coord, 5> area_gradient(const RotatedBox<Coord>& a) {
  const Coord zero(0), two(2);
  return {{zero, zero, two * a.half_height, two * a.half_width, zero}};
}

// The shared area, with its derivatives by signed_intersection and by the first box's area.
template <class Coord>
struct Intersection {
  Coord area, by_outlines, by_own;

  static DETOPS_INLINE Intersection of(const RotatedBox<Coord>& a, const RotatedBox<Coord>& b) {
    return {intersection(a, b), Coord(1), Coord(0)};
  }

  static DETOPS_INLINE Intersection of(const Quad<Coord>& a, const Quad<Coord>& b) {
    const Coord whole = signed_intersection(a, b), cap = min_of(a.area(), b.area());
    // An outline inside another reaches the cap too, up to rounding. The margin keeps it from
    // counting as capped, which would lose the gradient of its edges.
    const Coord rounding = Coord(1e-12) * (a.bounds().area() + b.bounds().area());
    const auto capped = magnitude(whole) > cap + rounding;
    return {min_of(magnitude(whole), cap), choose(capped, Coord(0), sign(whole)),
            only_if(capped, share_of_minimum(a.area(), b.area()))};
  }
};

// Rotated boxes and quadrilaterals that share no area, non-finite ones too, have no gradient.
template <class Shape, class Coord = typename Shape::Coord>
  requires(!AxisAligned<Shape>)
DETOPS_INLINE GradientOf<Shape> overlap_gradient(const Shape& a, const Shape& b,
                                                 const Measure<double>& measure, Coord grad) {
  const auto shared = Intersection<Coord>::of(a, b);
  const auto meets = shared.area > Coord(0);
  if (!any_lane<Coord>(meets)) return GradientOf<Shape>::zero();
  const auto by = ByAreas<Coord>::of_ratio(measure.metric, grad, shared.area, a.area(), b.area());
  const Coord by_outlines = by.shared * shared.by_outlines;
  const Coord by_own = by.own + by.shared * shared.by_own;
  GradientOf<Shape> gradient = intersection_gradient(a, b);
  const GradientOf<Shape> own = area_gradient(a);
  DETOPS_UNROLL
  for (int i = 0; i < Shape::kValues; ++i) {
    gradient.by[i] = only_if(meets, by_outlines * gradient.by[i] + by_own * own.by[i]);
  }
  return gradient;
}

// Takes the gradient of first box `index` back through read_box, and stores it.
template <BoxShape Shape>
DETOPS_INLINE void write_gradient(const BoxOverlapBackward& task, int64_t index,
                                  GradientOf<Shape> gradient) {
  if constexpr (kIs<Shape, Box>) {
    const auto [x1, y1, x2, y2] = gradient.by;
    if (task.format == BoxFormat::kCornerAndSize) gradient = {{x1 + x2, y1 + y2, x2, y2}};
    if (task.format == BoxFormat::kCentreAndSize) {
      gradient = {{x1 + x2, y1 + y2, (x2 - x1) / 2, (y2 - y1) / 2}};
    }
  } else if constexpr (kIs<Shape, RotatedBox>) {
    if (task.format == BoxFormat::kRotatedFromCorner) {
      const Shape box = task.first_at<Shape>(index);
      const double x = gradient.by[0], y = gradient.by[1];
      const double along = x * box.cos - y * box.sin, across = x * box.sin + y * box.cos;
      if (box.finite()) {
        gradient.by[2] += along / 2;
        gradient.by[3] += across / 2;
        gradient.by[4] += (box.half_height * along - box.half_width * across) * (kPi / 180);
      }
    }
  }
  auto* values = task.grad_first.as<typename Shape::Coord>() + index * Shape::kValues;
  DETOPS_UNROLL
  for (int i = 0; i < Shape::kValues; ++i) values[i] = gradient.by[i];
}

}  // namespace detops
