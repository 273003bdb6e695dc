// Compares one box with a run of others.
#pragma once

#include "core/box.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr int kPanel = 256;

// A run of boxes with each coordinate in vectors. The last box repeats to fill the last vector.
template <class Coord>
struct Panel {
  using V = Vec<Coord>;

  int count;
  alignas(kCacheLine) Coord corners[4][kPanel];

  Panel(Array boxes, int64_t first, int64_t end)
      : count(static_cast<int>(min_of<int64_t>(kPanel, end - first))) {
    for (int i = 0; i < ceil_div(count, kLanes<V>) * kLanes<V>; ++i) {
      const Coord* box = boxes.as<Coord>() + 4 * (first + min_of(i, count - 1));
      for (int corner = 0; corner < 4; ++corner) corners[corner][i] = box[corner];
    }
  }

  // Calls visit(i, the IoU of `box` with the vector of boxes from i on).
  template <class Visit>
  DETOPS_INLINE void for_each_overlap(const Box<Coord>& box, Visit visit) const {
    const Box<V> repeated{box.x1, box.y1, box.x2, box.y2};
    for (int i = 0, end = count; i < end; i += kLanes<V>) {
      visit(i, iou(repeated, {load<V>(corners[0] + i), load<V>(corners[1] + i),
                              load<V>(corners[2] + i), load<V>(corners[3] + i)}));
    }
  }
};

}  // namespace DETOPS_ISA
}  // namespace detops
