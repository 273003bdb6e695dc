// How the numbers of a row of boxes are read, and which shape they make.
#pragma once

#include <concepts>

#include "core/cuboid.h"
#include "core/packed_masks.h"
#include "core/quad.h"
#include "core/rotated_box.h"

namespace detops {

// From kRotated on, the numbers are float64.
enum class BoxFormat : uint8_t {
  kCorners,        // x1, y1, x2, y2, taken as they come
  kEitherCorners,  // two opposite corners, in either order
  kCornerAndSize,
  kCentreAndSize,
  kCuboid,             // three minima, then three maxima
  kRotated,            // cx, cy, w, h, degrees
  kRotatedFromCorner,  // x1, y1, w, h, degrees, turned about that corner
  kQuad,               // four (x, y)
  kMask,               // a MaskBox
};

constexpr bool is_upright(BoxFormat format) {
  return format < BoxFormat::kCuboid;
}

constexpr bool is_axis_aligned(BoxFormat format) {
  return format < BoxFormat::kRotated;
}

constexpr int values_per_box(BoxFormat format) {
  if (is_upright(format)) return Box<float>::kValues;
  if (format == BoxFormat::kCuboid) return Cuboid<float>::kValues;
  if (format == BoxFormat::kMask) return MaskBox<double>::kValues;
  return format == BoxFormat::kQuad ? Quad<double>::kValues : RotatedBox<double>::kValues;
}

// What suppression needs of a shape. Its fields are all of type Coord.
template <class Shape>
concept BoxShape = requires(const Shape box, const typename Shape::Coord values[Shape::kValues]) {
  { Shape::from(values) } -> std::same_as<Shape>;
  { box.finite() } -> std::same_as<bool>;
  { box.inverted() } -> std::same_as<bool>;
  { box.area() } -> std::same_as<typename Shape::Coord>;
  { box.bounds() } -> std::same_as<Box<typename Shape::Coord>>;
};

template <class Shape, template <class> class Kind>
inline constexpr bool kIs = std::is_same_v<Shape, Kind<typename Shape::Coord>>;

using BoxShapes =
    Types<Box<float>, Box<double>, Cuboid<float>, Cuboid<double>, RotatedBox<double>, Quad<double>>;

template <BoxShape Shape>
bool makes(BoxFormat format, DType dtype) {
  if (dtype != kDType<typename Shape::Coord>) return false;
  return values_per_box(format) == Shape::kValues &&
         (format == BoxFormat::kMask) == kIs<Shape, MaskBox>;
}

// Calls `body` with a value of the listed shape that the format makes.
template <BoxShape... Shape, class Body>
void with_shape(Types<Shape...>, BoxFormat format, DType dtype, Body&& body) {
  if (!((makes<Shape>(format, dtype) && (body(Shape{}), true)) || ...)) {
    throw std::logic_error("detops: no kernel was compiled for this box format");
  }
}

// From dense rows.
template <BoxShape Shape>
DETOPS_INLINE Shape read_box(Array boxes, BoxFormat format, int64_t index) {
  const auto* v = boxes.as<typename Shape::Coord>() + index * Shape::kValues;
  Shape box = Shape::from(v);
  if constexpr (kIs<Shape, Box>) {
    if (format == BoxFormat::kCorners) [[likely]] {
      return box;
    }
    const auto [x, y, u, w] = box;
    if (format == BoxFormat::kCornerAndSize) return {x, y, x + u, y + w};
    if (format == BoxFormat::kCentreAndSize) return {x - u / 2, y - w / 2, x + u / 2, y + w / 2};
    if (box.finite()) return {min_of(x, u), min_of(y, w), max_of(x, u), max_of(y, w)};
  } else if constexpr (kIs<Shape, RotatedBox>) {
    if (format == BoxFormat::kRotatedFromCorner) {
      box.x += box.half_width * box.cos + box.half_height * box.sin;
      box.y += box.half_height * box.cos - box.half_width * box.sin;
    }
  }
  return box;
}

}  // namespace detops
