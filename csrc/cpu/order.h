// The order of core/maximum.h, on vectors and blocks.
#pragma once

#include "core/maximum.h"
#include "cpu/simd.h"

namespace detops {

template <class T>
struct Order<Vec<T>> {
  using V = Vec<T>;

  static DETOPS_INLINE auto beats(V value, V best) {
    return native::beats(value.lanes, best.lanes);
  }

  template <class Mask>
  static DETOPS_INLINE V choose(Mask first, V a, V b) {
    return select(first, a, b);
  }

  template <class Mask>
  static DETOPS_INLINE bool any(Mask mask) {
    return true_lanes(mask) != 0;
  }

  static DETOPS_INLINE V max(V best, V value) {
    if constexpr (std::is_integral_v<T>) {
      return best.lanes < value.lanes ? value.lanes : best.lanes;
    } else {
      return native::max_or_nan(best.lanes, value.lanes);
    }
  }
};

template <class T>
struct Order<Block<T>> {
  using B = Block<T>;
  using Part = Order<Vec<T>>;

  static DETOPS_INLINE auto beats(const B& value, const B& best) {
    struct {
      decltype(Part::beats({}, {})) part[B::kVectors];
    } mask;
    DETOPS_UNROLL
    for (int i = 0; i < B::kVectors; ++i) mask.part[i] = Part::beats(value.part[i], best.part[i]);
    return mask;
  }

  template <class Mask>
  static DETOPS_INLINE B choose(const Mask& first, const B& a, const B& b) {
    return B::generate([&](int i) { return select(first.part[i], a.part[i], b.part[i]); });
  }
  static DETOPS_INLINE B max(const B& best, const B& value) {
    return B::generate([&](int i) { return Part::max(best.part[i], value.part[i]); });
  }
};

}  // namespace detops
