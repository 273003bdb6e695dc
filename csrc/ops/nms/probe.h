// Tests one candidate against chunks of kept boxes. A probe gives a bit for each lane of a chunk
// that suppresses it.
#pragma once

#include "cpu/box_chunk.h"
#include "ops/nms/criterion.h"

namespace detops {
inline namespace DETOPS_ISA {

// For any metric. It is compiled once for each shape, and serves every loop.
template <BoxShape Shape>
DETOPS_FLATTEN unsigned suppressors(const Chunk<Shape>& kept, const Shape& box,
                                    const Criterion<Shape>& criterion) {
  if constexpr (kIs<Shape, MaskBox>) {
    unsigned lanes = 0;
    for (int i = 0; i < kept.kCapacity; ++i) lanes |= criterion.suppresses(kept.get(i), box) << i;
    return lanes;
  } else {
    const auto repeated = Chunk<Shape>::repeating(box).boxes;
    return true_lanes(overlap(kept.boxes, repeated, {criterion.metric}) > criterion.threshold);
  }
}

// Returns body(probe). The probe for the plain IoU is inlined, so its box stays in registers.
template <BoxShape Shape, class Body>
DETOPS_INLINE auto with_probe(const Shape& box, const Criterion<Shape>& criterion, Body body) {
  if constexpr (kIs<Shape, Box> || kIs<Shape, RotatedBox>) {
    if (criterion.metric == Metric::kPlainIou) [[likely]] {
      const auto repeated = Chunk<Shape>::repeating(box).boxes;
      const Vec<typename Shape::Coord> threshold(criterion.threshold);
      return body([&](const Chunk<Shape>& kept) {
        return true_lanes(overlap(repeated, kept.boxes, {Metric::kPlainIou}) > threshold);
      });
    }
  }
  return body([&](const Chunk<Shape>& kept) {
    if constexpr (AxisAligned<Shape>) {
      if (!has_penalty(criterion.metric)) {  // these metrics cost less than a call
        const auto &a = kept.boxes, b = Chunk<Shape>::repeating(box).boxes;
        const auto ratio = area_ratio(criterion.metric, intersection(a, b), a.area(), b.area());
        return true_lanes(ratio > criterion.threshold);
      }
    }
    return suppressors(kept, box, criterion);
  });
}

// The position of the first box in a list of chunks that suppresses `box`, or -1.
template <BoxShape Shape>
DETOPS_INLINE int first_suppressor(const Chunk<Shape>* list, int chunks, const Shape& box,
                                   const Criterion<Shape>& criterion) {
  return with_probe(box, criterion, [&](auto probe) {
    for (int i = 0; i < chunks; ++i) {
      if (const unsigned lanes = probe(list[i])) {
        return i * Chunk<Shape>::kCapacity + std::countr_zero(lanes);
      }
    }
    return -1;
  });
}

}  // namespace DETOPS_ISA
}  // namespace detops
