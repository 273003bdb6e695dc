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

// Shape is Box or RotatedBox: a struct of Reals and nothing else.
template <template <class> class Shape, class Real>
struct Chunk<Shape<Real>> {
  using V = Vec<Real>;
  static constexpr int kCapacity = kLanes<V>, kFields = sizeof(Shape<Real>) / sizeof(Real);

  Shape<V> boxes;

  static DETOPS_INLINE Chunk repeating(const Shape<Real>& box) {
    const auto fields = std::bit_cast<std::array<Real, kFields>>(box);
    return generate([&](int i) { return V(fields[i]); });
  }

  // The IoU with a vacant lane is NaN, which exceeds no threshold.
  static DETOPS_INLINE Chunk vacant() {
    return generate([](int) { return V(kNaN<Real>); });
  }

  DETOPS_INLINE void set(int lane, const Shape<Real>& box) {
    // A blend, because a vector load would stall behind a store to one of its lanes.
    const V here = V::arange(0, 1) == V(static_cast<Real>(lane));
    const auto old = std::bit_cast<std::array<V, kFields>>(boxes);
    const auto fields = std::bit_cast<std::array<Real, kFields>>(box);
    *this = generate([&](int i) { return V::blendv(old[i], V(fields[i]), here); });
  }

  DETOPS_INLINE V iou_with(const Chunk& other) const {
    if constexpr (std::is_same_v<Shape<Real>, Box<Real>>) {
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
