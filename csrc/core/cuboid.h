// Axis-aligned boxes in three dimensions.
#pragma once

#include "core/box.h"

namespace detops {

template <class T>
struct Cuboid {
  using Coord = T;
  static constexpr int kValues = 6, kAxes = 3;

  Coord x1, y1, z1, x2, y2, z2;

  static DETOPS_INLINE Cuboid from(const Coord* v) { return {v[0], v[1], v[2], v[3], v[4], v[5]}; }

  DETOPS_INLINE Coord low(int axis) const { return axis == 0 ? x1 : axis == 1 ? y1 : z1; }
  DETOPS_INLINE Coord high(int axis) const { return axis == 0 ? x2 : axis == 1 ? y2 : z2; }
  DETOPS_INLINE Coord depth() const { return z2 - z1; }

  // Its volume, under the name that every shape gives its size.
  DETOPS_INLINE Coord area() const { return bounds().area() * depth(); }
  DETOPS_INLINE bool finite() const { return all_finite(x1, y1, z1, x2, y2, z2); }
  DETOPS_INLINE bool inverted() const { return bounds().inverted() || z2 < z1; }

  // Along x and y.
  DETOPS_INLINE Box<Coord> bounds() const { return {x1, y1, x2, y2}; }
};

template <class Coord>
DETOPS_INLINE Coord intersection(const Cuboid<Coord>& a, const Cuboid<Coord>& b) {
  const Coord depth = max_of(Coord(0), min_of(a.z2, b.z2) - max_of(a.z1, b.z1));
  return intersection(a.bounds(), b.bounds()) * depth;
}

}  // namespace detops
