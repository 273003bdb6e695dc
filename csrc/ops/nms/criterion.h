// When a kept box suppresses a candidate, and what that implies for a spatial index.
#pragma once

#include "core/box_format.h"
#include "core/overlap.h"

namespace detops {

// The shapes whose plain IoU has kernels of its own, since detectors spend their time on it.
using PlainShapes = Types<Box<float>, Box<double>, RotatedBox<double>>;
using SuppressedShapes = Types<Box<float>, Box<double>, Cuboid<float>, Cuboid<double>,
                               RotatedBox<double>, Quad<double>, MaskBox<double>>;

template <BoxShape Shape>
struct Criterion {
  using Coord = typename Shape::Coord;

  Coord threshold;  // from exact_threshold
  Metric metric;
  PackedMasks masks;  // that a MaskBox refers to

  // Whether `box` can suppress, or be suppressed by, any box at all.
  DETOPS_INLINE bool can_overlap(const Shape& box) const {
    if (threshold < 0) return box.finite();
    const Coord area = box.area();
    return !box.inverted() && area > 0 && area < kInfinity<Coord> && threshold < 1;
  }

  // For one pair, under any metric.
  DETOPS_INLINE bool suppresses(const Shape& kept, const Shape& candidate) const {
    if constexpr (kIs<Shape, MaskBox>) {
      const auto exceeds = [&](double shared) {
        return area_ratio(metric, shared, kept.pixels, candidate.pixels) > threshold;
      };
      // Most pairs fall short even if they share all that their boxes allow.
      const double most = min_of(intersection(kept.bounds(), candidate.bounds()),
                                 min_of(kept.pixels, candidate.pixels));
      return exceeds(most) && exceeds(SharedWords(masks, kept, masks, candidate).count());
    } else {
      if constexpr (kIs<Shape, Quad>) {
        const Coord a = kept.area(), b = candidate.area();
        if (min_of(a, b) < max_of(a, b) * min_area_ratio()) return false;
      }
      return overlap(kept, candidate, Measure<Coord>{metric}) > threshold;
    }
  }

  // Whether only boxes that meet suppress each other, as every spatial index assumes. Rounding can
  // lift the GIoU of two that are just apart above 0.
  bool is_local() const { return threshold >= (metric == Metric::kGiou ? Coord(1e-5) : 0); }

  // The t of Note [Box grid]. It is capped, since cells would shrink to nothing as t nears 1.
  Coord grid_threshold() const {
    return kIs<Shape, Quad> || kIs<Shape, MaskBox> ? 0 : min_of(min_area_ratio(), Coord(0.8));
  }

  // The least ratio of the areas of two boxes that can suppress each other. It holds for any
  // outline, and its slack covers the rounding of the IoU.
  DETOPS_INLINE Coord min_area_ratio() const {
    return divides_by_one_box(metric) ? 0
                                      : max_of(threshold * Coord(0.999) - Coord(1e-5), Coord(0));
  }

  // The least ratio of the sizes of two boxes that can suppress each other.
  Coord min_size_ratio() const { return grid_threshold() / (kIs<Shape, RotatedBox> ? 2 : 1); }
};

// The smallest Box around a shape, or the Cuboid itself.
template <BoxShape Shape>
DETOPS_INLINE auto extent_of(const Shape& shape) {
  if constexpr (AxisAligned<Shape>) {
    return shape;
  } else {
    return shape.bounds();
  }
}

// The bounds of Note [Box grid] assume areas that do not underflow, and tight bounds.
template <BoxShape Shape>
DETOPS_INLINE bool has_cells(const Shape& box) {
  using Limits = std::numeric_limits<typename Shape::Coord>;
  constexpr auto kLeastArea = Limits::min() / Limits::epsilon();
  if constexpr (kIs<Shape, RotatedBox>) {
    if (min_of(box.bounds().width(), box.bounds().height()) < 1e5 * box.slack()) return false;
  } else if constexpr (kIs<Shape, Cuboid>) {
    if (box.bounds().area() < kLeastArea) return false;
  }
  return box.area() >= kLeastArea;
}

}  // namespace detops
