// A run of boxes with each field in an array, so that they load as vectors.
#pragma once

#include "cpu/box_chunk.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Shape, int kSize>
struct BoxPanel {
  using Coord = typename Shape::Coord;
  using V = Vec<Coord>;
  static constexpr int kFields = Chunk<Shape>::kFields;

  int count;
  alignas(kCacheLine) Coord fields[kFields][kSize];

  // Holds read(i) for each i below both `available` and kSize. `available` must be at least 1. The
  // last box repeats to fill the last vector.
  template <class Read>
  DETOPS_INLINE BoxPanel(int64_t available, Read read)
      : count(static_cast<int>(min_of<int64_t>(kSize, available))) {
    std::array<Coord, kFields> box{};
    for (int i = 0, end = round_up(count, kLanes<V>); i < end; ++i) {
      if (i < count) box = std::bit_cast<std::array<Coord, kFields>>(read(i));
      DETOPS_UNROLL
      for (int field = 0; field < kFields; ++field) fields[field][i] = box[field];
    }
  }

  // The vector of boxes from i on.
  DETOPS_INLINE auto at(int i) const {
    return Chunk<Shape>::generate([&](int field) { return load<V>(fields[field] + i); }).boxes;
  }

  // Box i in every lane.
  DETOPS_INLINE auto repeating(int i) const {
    return Chunk<Shape>::generate([&](int field) { return V(fields[field][i]); }).boxes;
  }
};

}  // namespace DETOPS_ISA
}  // namespace detops
