// The running maximum that all pooling shares: NaN wins, and the first of equals stays.
//
// Note [Argmax]
// Pooling by maximum saves no indices. Its backward runs the same kernel again to record where
// each maximum came from, as a [K, C, planes * height, width] tensor of real numbers:
//
//   plane 0, 1   y and x on the map; y < 0 means nowhere
//   plane 2      a factor, for a bilinear sample; without this plane, y and x are a pixel
//
// ArgmaxBackward then sends the gradients there. On the CPU, RoI pooling does both in one pass.
#pragma once

#include "core/scalar.h"

namespace detops {

inline constexpr int kNoIndex = -1;

template <class T>
inline constexpr T kLowest =
    std::numeric_limits<T>::has_infinity ? -std::numeric_limits<T>::infinity()
                                         : std::numeric_limits<T>::lowest();

// cpu/order.h specialises this for vectors.
template <class Pack>
struct Order {
  static DETOPS_INLINE bool beats(Pack value, Pack best) {
    return (best == best) & !(value <= best);
  }
  static DETOPS_INLINE Pack choose(bool first, Pack a, Pack b) { return first ? a : b; }
  static DETOPS_INLINE bool any(bool holds) { return holds; }
  static DETOPS_INLINE Pack max(Pack best, Pack value) {
    // In this form only the rare NaN is a branch.
    return value == value ? max_of(best, value) : value;
  }
};

// A maximum and kPlanes planes of its argmax. With none, it keeps only the value.
template <class Pack, int kPlanes>
struct Maximum {
  using Lane = LaneOf<Pack>;

  struct Argmax {
    Lane plane[3];
  };

  Pack value;
  Pack argmax[kPlanes > 0 ? kPlanes : 1]{};

  DETOPS_INLINE Maximum(const Pack& first, Argmax from) : value(first) {
    DETOPS_UNROLL
    for (int i = 0; i < kPlanes; ++i) argmax[i] = Pack(from.plane[i]);
  }

  static DETOPS_INLINE Maximum of_empty(Lane value) { return {Pack(value), {kNoIndex, 0, 0}}; }

  DETOPS_INLINE void update(const Pack& candidate, [[maybe_unused]] Argmax from) {
    if constexpr (kPlanes == 0) {
      value = Order<Pack>::max(value, candidate);
    } else {
      const auto wins = Order<Pack>::beats(candidate, value);
      value = Order<Pack>::choose(wins, candidate, value);
      DETOPS_UNROLL
      for (int i = 0; i < kPlanes; ++i) {
        argmax[i] = Order<Pack>::choose(wins, Pack(from.plane[i]), argmax[i]);
      }
    }
  }

  // Calls write(plane, pack) for what the output holds: the value, or else the argmax.
  template <class Write>
  DETOPS_INLINE void report(Write write) const {
    if constexpr (kPlanes == 0) write(0, value);
    DETOPS_UNROLL
    for (int i = 0; i < kPlanes; ++i) write(i, argmax[i]);
  }
};

}  // namespace detops
