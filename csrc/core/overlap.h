// The one measure of how much two boxes overlap, for every shape and metric. Coord is a scalar or a
// SIMD vector. See Note [Exact IoU] before changing the order of any operations.
#pragma once

#include "core/cuboid.h"
#include "core/elementary.h"
#include "core/quad.h"
#include "core/rotated_box.h"

namespace detops {

enum class Metric : uint8_t {
  kPlainIou,  // torchvision's: NaN for two upright boxes without area
  kIou,       // over the union; this and the next three give 0 where their denominator is empty
  kIof,       // over the first box
  kIog,       // over the second box
  kIos,       // over the smaller box
  kGiou,      // the rest are torchvision's, and take a penalty from the IoU
  kDiou,
  kCiou,
};

DETOPS_INLINE bool divides_by_one_box(Metric metric) {
  return metric == Metric::kIof || metric == Metric::kIog || metric == Metric::kIos;
}

DETOPS_INLINE bool has_penalty(Metric metric) {
  return metric >= Metric::kGiou;
}

// The metric that gives the same with the two boxes swapped.
inline Metric swapped(Metric metric) {
  return metric == Metric::kIof ? Metric::kIog : metric == Metric::kIog ? Metric::kIof : metric;
}

inline constexpr double kDefaultEps = 1e-7;

// A metric, with the constants that torchvision adds to its denominators.
template <class T>
struct Measure {
  Metric metric;
  bool as_loss = false;  // one minus the metric, and the hull of inverted boxes is not clamped
  T area_eps = 0, diagonal_eps = T(kDefaultEps), aspect_eps = T(kDefaultEps);

  template <class U>
  DETOPS_INLINE Measure<U> as() const {
    return {metric, as_loss, U(area_eps), U(diagonal_eps), U(aspect_eps)};
  }
};

// Box or Cuboid.
template <class Shape>
concept AxisAligned = requires { Shape::kAxes; };

template <class Coord>
DETOPS_INLINE Coord denominator(Metric metric, Coord shared, Coord first, Coord second) {
  if (metric == Metric::kIof) return first;
  if (metric == Metric::kIog) return second;
  return metric == Metric::kIos ? min_of(first, second) : (first + second) - shared;
}

// A metric without a penalty, from the three areas.
template <class Coord>
DETOPS_INLINE Coord area_ratio(Metric metric, Coord shared, Coord first, Coord second) {
  const Coord whole =
      denominator(metric, shared, first, second) + nan_unless_finite(first + second);
  return choose(whole <= Coord(0), Coord(0), shared / whole);
}

// What the penalties are made of.
template <AxisAligned Shape>
class PenaltyTerms {
 public:
  using Coord = typename Shape::Coord;
  static constexpr double kAspectScale = 4 / (kPi * kPi);

  DETOPS_INLINE PenaltyTerms(const Shape& a, const Shape& b, const Measure<LaneOf<Coord>>& measure)
      : a_(a), b_(b), measure_(measure) {}

  // Of the smallest box around both.
  DETOPS_INLINE Coord hull_side(int axis) const {
    const Coord side = max_of(a_.high(axis), b_.high(axis)) - min_of(a_.low(axis), b_.low(axis));
    return measure_.as_loss ? side : max_of(side, Coord(0));
  }

  DETOPS_INLINE Coord hull() const {
    const Coord area = hull_side(0) * hull_side(1);
    return Shape::kAxes == 2 ? area : area * hull_side(2);
  }

  // From the centre of b to that of a.
  DETOPS_INLINE Coord offset(int axis) const {
    return ((a_.low(axis) + a_.high(axis)) - (b_.low(axis) + b_.high(axis))) * Coord(0.5);
  }

  DETOPS_INLINE Coord squared_distance() const {
    return sum_of_squares(offset(0), offset(1), offset(2));
  }

  DETOPS_INLINE Coord squared_diagonal() const {
    return sum_of_squares(hull_side(0), hull_side(1), hull_side(2)) + Coord(measure_.diagonal_eps);
  }

  // The angle between the diagonals of the two boxes, in radians.
  DETOPS_INLINE Coord aspect_angle() const {
    return arctan(aspect_ratio(a_.bounds())) - arctan(aspect_ratio(b_.bounds()));
  }

  // CIoU's weight of `mismatch`, which is kAspectScale times the squared angle.
  DETOPS_INLINE Coord aspect_weight(Coord iou, Coord mismatch) const {
    return mismatch / (Coord(1) - iou + mismatch + Coord(measure_.aspect_eps));
  }

 private:
  // A box without width has the ratio 0. That includes a point, which would otherwise give 0 / 0.
  static DETOPS_INLINE Coord aspect_ratio(const Box<Coord>& box) {
    return choose(box.width() == Coord(0), Coord(0), box.width() / box.height());
  }

  static DETOPS_INLINE Coord sum_of_squares(Coord x, Coord y, Coord z) {
    return Shape::kAxes == 2 ? x * x + y * y : x * x + y * y + z * z;
  }

  const Shape &a_, &b_;
  const Measure<LaneOf<Coord>>& measure_;
};

template <AxisAligned Shape, class Coord = typename Shape::Coord>
DETOPS_INLINE Coord overlap(const Shape& a, const Shape& b, const Measure<LaneOf<Coord>>& measure) {
  const Metric metric = measure.metric;
  const Coord shared = intersection(a, b), united = (a.area() + b.area()) - shared;
  if (metric == Metric::kPlainIou) return shared / united;
  if (!has_penalty(metric)) return area_ratio(metric, shared, a.area(), b.area());

  const PenaltyTerms<Shape> terms(a, b, measure);
  const Coord eps(measure.area_eps), iou = shared / (united + eps);
  Coord value = metric == Metric::kGiou ? iou - (terms.hull() - united) / (terms.hull() + eps)
                                        : iou - terms.squared_distance() / terms.squared_diagonal();
  if (Shape::kAxes == 2 && metric == Metric::kCiou) {
    const Coord angle = terms.aspect_angle();
    const Coord mismatch = Coord(PenaltyTerms<Shape>::kAspectScale) * (angle * angle);
    value = value - terms.aspect_weight(iou, mismatch) * mismatch;
  }
  return measure.as_loss ? Coord(1) - value : value;
}

// Rotated boxes and quadrilaterals have only the metrics without a penalty.
template <class Shape, class Coord = typename Shape::Coord>
  requires(!AxisAligned<Shape>)
DETOPS_INLINE Coord overlap(const Shape& a, const Shape& b, const Measure<double>& measure) {
  const Coord shared = intersection(a, b);
  if (!any_lane<Coord>(shared > Coord(0))) return nan_unless_finite(a.area() + b.area());
  return area_ratio(measure.metric, shared, a.area(), b.area());
}

}  // namespace detops
