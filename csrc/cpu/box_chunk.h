// Boxes with each field in a vector, so that one box meets a whole chunk of them at once.
#pragma once

#include <array>
#include <bit>

#include "core/dtype.h"
#include "cpu/order.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Shape>
struct Chunk;

// Shape is a struct whose fields are all of type Coord.
template <template <class> class Shape, class Coord>
struct Chunk<Shape<Coord>> {
  using V = Vec<Coord>;
  static constexpr int kCapacity = kLanes<V>, kFields = sizeof(Shape<Coord>) / sizeof(Coord);

  Shape<V> boxes;

  static DETOPS_INLINE Chunk repeating(const Shape<Coord>& box) {
    const auto fields = std::bit_cast<std::array<Coord, kFields>>(box);
    return generate([&](int i) { return V(fields[i]); });
  }

  // The overlap with a vacant lane is NaN, which exceeds no threshold.
  static DETOPS_INLINE Chunk vacant() {
    return generate([](int) { return V(kNaN<Coord>); });
  }

  DETOPS_INLINE void set(int lane, const Shape<Coord>& box) {
    // A blend, because a vector load would stall behind a store to one of its lanes.
    const auto here = V::lane_numbers() == V(static_cast<Coord>(lane));
    const auto fields = std::bit_cast<std::array<Coord, kFields>>(box);
    DETOPS_UNROLL
    for (int i = 0; i < kFields; ++i) field(i) = select(here, V(fields[i]), field(i));
  }

  DETOPS_INLINE Shape<Coord> get(int lane) const {
    const auto vectors = std::bit_cast<std::array<V, kFields>>(boxes);
    std::array<Coord, kFields> fields;
    for (int i = 0; i < kFields; ++i) fields[i] = vectors[i].lanes[lane];
    return std::bit_cast<Shape<Coord>>(fields);
  }

  // Field i is make(i).
  template <class Make>
  static DETOPS_INLINE Chunk generate(Make make) {
    Chunk chunk;
    DETOPS_UNROLL
    for (int i = 0; i < kFields; ++i) chunk.field(i) = make(i);
    return chunk;
  }

 private:
  // A bit_cast of the whole would go through the stack.
  DETOPS_INLINE V& field(int i) {
    return *reinterpret_cast<V*>(reinterpret_cast<char*>(&boxes) + i * sizeof(V));
  }
};

}  // namespace DETOPS_ISA
}  // namespace detops
