// Axis-aligned boxes and their overlap.
//
// Note [Exact IoU]
// NMS and matching turn the last bit of an IoU into a different list of indices. Every back end
// therefore evaluates inter / ((a + b) - inter) in that order, with a true division, and the build
// forbids the compilers to fuse a multiply into an add.
#pragma once

#include "core/dtype.h"

namespace detops {

template <class T>
struct Box {
  using Coord = T;
  static constexpr int kValues = 4;  // how many numbers `from` reads
  static constexpr int kAxes = 2;

  Coord x1, y1, x2, y2;

  static DETOPS_INLINE Box from(const Coord* corners) {
    return {corners[0], corners[1], corners[2], corners[3]};
  }

  DETOPS_INLINE Coord low(int axis) const { return axis == 0 ? x1 : y1; }
  DETOPS_INLINE Coord high(int axis) const { return axis == 0 ? x2 : y2; }
  DETOPS_INLINE Coord width() const { return x2 - x1; }
  DETOPS_INLINE Coord height() const { return y2 - y1; }
  DETOPS_INLINE Coord area() const { return width() * height(); }
  DETOPS_INLINE bool finite() const { return all_finite(x1, y1, x2, y2); }
  DETOPS_INLINE bool inverted() const { return x2 < x1 || y2 < y1; }
  DETOPS_INLINE Box bounds() const { return *this; }

  DETOPS_INLINE Box hull(const Box& b) const {
    return {min_of(x1, b.x1), min_of(y1, b.y1), max_of(x2, b.x2), max_of(y2, b.y2)};
  }
};

// From dense [N, 4] corners.
template <class Coord>
DETOPS_INLINE Box<Coord> box_at(Array boxes, int64_t index) {
  return Box<Coord>::from(boxes.as<Coord>() + 4 * index);
}

// Coord is a scalar or a SIMD vector.
template <class Coord>
DETOPS_INLINE Coord intersection(const Box<Coord>& a, const Box<Coord>& b) {
  const Coord width = max_of(Coord(0), min_of(a.x2, b.x2) - max_of(a.x1, b.x1));
  const Coord height = max_of(Coord(0), min_of(a.y2, b.y2) - max_of(a.y1, b.y1));
  return width * height;
}

template <class Coord>
DETOPS_INLINE Coord iou(const Box<Coord>& a, const Box<Coord>& b) {
  const Coord shared = intersection(a, b);
  return shared / ((a.area() + b.area()) - shared);
}

// Rounds `threshold` down to a Coord t, so that `x > t` equals `double(x) > threshold` for every
// Coord x.
template <class Coord>
Coord exact_threshold(double threshold) {
  const Coord rounded = static_cast<Coord>(threshold);
  return rounded > threshold ? std::nextafter(rounded, -kInfinity<Coord>) : rounded;
}

}  // namespace detops
