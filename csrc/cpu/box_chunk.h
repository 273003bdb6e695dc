// Boxes with each field in a vector, so that one box meets a whole chunk of them at once.
#pragma once

#include <array>
#include <bit>

#include "core/rotated_box.h"
#include "cpu/order.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Shape>
struct Chunk;

// Shape is Box or RotatedBox: a struct whose fields are all of type Coord.
template <template <class> class Shape, class Coord>
struct Chunk<Shape<Coord>> {
  using V = Vec<Coord>;
  static constexpr int kCapacity = kLanes<V>, kFields = sizeof(Shape<Coord>) / sizeof(Coord);

  Shape<V> boxes;

  static DETOPS_INLINE Chunk repeating(const Shape<Coord>& box) {
    const auto fields = std::bit_cast<std::array<Coord, kFields>>(box);
    return generate([&](int i) { return V(fields[i]); });
  }

  // The IoU with a vacant lane is NaN, which exceeds no threshold.
  static DETOPS_INLINE Chunk vacant() {
    return generate([](int) { return V(kNaN<Coord>); });
  }

  DETOPS_INLINE void set(int lane, const Shape<Coord>& box) {
    // A blend, because a vector load would stall behind a store to one of its lanes.
    const auto here = V::lane_numbers() == V(static_cast<Coord>(lane));
    const auto old = std::bit_cast<std::array<V, kFields>>(boxes);
    const auto fields = std::bit_cast<std::array<Coord, kFields>>(box);
    *this = generate([&](int i) { return select(here, V(fields[i]), old[i]); });
  }

  DETOPS_INLINE V iou_with(const Chunk& other) const {
    if constexpr (std::is_same_v<Shape<Coord>, Box<Coord>>) {
      return iou(boxes, other.boxes);
    } else {
      const RotatedPair<V> pair(boxes, other.boxes);
      return true_lanes(pair.meets()) != 0 ? pair.iou() : pair.iou_if_apart();
    }
  }

 private:
  template <class Make>
  static DETOPS_INLINE Chunk generate(Make make) {
    return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      return Chunk{{make(kIndex)...}};
    }(std::make_integer_sequence<int, kFields>{});
  }
};

}  // namespace DETOPS_ISA
}  // namespace detops
