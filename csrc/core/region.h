// A box, placed on the map it is pooled from.
#pragma once

#include "core/portable.h"

namespace detops {

// Note [Long sums]
// A float32 sum loses a little with each term, and stops growing after 2^24 equal ones. A bin with
// more terms in a row than this is summed in float64, by a slower loop.
inline constexpr int kLongSum = 4096;

enum class Fate : uint8_t {
  kPooled,
  kPadding,    // zeros, no gradient
  kNonFinite,  // NaN, no gradient
  kBadIndex,   // an error
};

// What a batch index outside the batch means.
enum class StrayIndex : uint8_t { kRefused, kPadding };

template <class Real>
DETOPS_INLINE Fate fate_of_index(Real index, int64_t batch, StrayIndex stray) {
  if (index != std::floor(index)) return Fate::kBadIndex;
  if (index >= 0 && static_cast<double>(index) < static_cast<double>(batch)) return Fate::kPooled;
  return index == -1 || stray == StrayIndex::kPadding ? Fate::kPadding : Fate::kBadIndex;
}

// A row or a column of bins, and the pixels or samples that it holds.
struct Cut {
  int index = 0;
  Span members;
};

// Only a pooled region has meaningful axes.
template <class Axis>
struct Region {
  Fate fate = Fate::kPadding;
  int level = 0;
  int64_t image = 0;
  Axis y{}, x{};

  DETOPS_INLINE bool pooled() const { return fate == Fate::kPooled; }

  // The value of every bin of a region that is not pooled.
  DETOPS_INLINE float blank() const { return fate == Fate::kNonFinite ? kNaN<float> : 0.0f; }
};

}  // namespace detops
