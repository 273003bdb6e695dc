// Scores as integers that sort in the order in which NMS visits them.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/scalar.h"

namespace detops {

template <class Score>
using ScoreKey = std::conditional_t<sizeof(Score) == 4, int32_t, int64_t>;

// Keys ascend as scores descend. Every NaN comes first, and the two zeros tie.
template <class Score>
DETOPS_INLINE ScoreKey<Score> score_key(Score score) {
  using Key = ScoreKey<Score>;
  constexpr Key kMagnitude = std::numeric_limits<Key>::max();
  Key bits;
  memcpy(&bits, &score, sizeof bits);
  const Key magnitude = bits & kMagnitude;
  return score != score ? -kMagnitude : bits < 0 ? magnitude : -magnitude;
}

}  // namespace detops
