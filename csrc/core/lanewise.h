// Branch-free choices, so that one formula serves a scalar and a vector of them.
#pragma once

#include "core/maximum.h"

namespace detops {

template <class Mask, class Pack>
DETOPS_INLINE Pack choose(Mask first, Pack a, Pack b) {
  return Order<Pack>::choose(first, a, b);
}

// `value` where the mask holds, and elsewhere 0.
template <class Mask, class Pack>
DETOPS_INLINE Pack only_if(Mask mask, Pack value) {
  return choose(mask, value, Pack(0));
}

// Whether a comparison of two Packs holds in any lane.
template <class Pack, class Mask>
DETOPS_INLINE bool any_lane(Mask mask) {
  return Order<Pack>::any(mask);
}

template <class Pack>
DETOPS_INLINE Pack magnitude(Pack value) {
  return max_of(value, Pack(0) - value);
}

// -1, 0 or 1.
template <class Pack>
DETOPS_INLINE Pack sign(Pack value) {
  return choose(value > Pack(0), Pack(1), only_if(value < Pack(0), Pack(-1)));
}

// 0 for a finite value, and otherwise NaN.
template <class Pack>
DETOPS_INLINE Pack nan_unless_finite(Pack value) {
  return value - value;
}

}  // namespace detops
