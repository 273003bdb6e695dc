// A box, placed on the map it is pooled from.
#pragma once

#include "core/span.h"

namespace detops {

// Note [Long sums]
// A float32 sum loses a little with each term, and stops growing after 2^24 equal ones. A bin with
// more terms in a row than this is summed in float64, by a slower loop.
inline constexpr int kLongSum = 4096;

enum class RoiStatus {
  kPooled,
  kPadding,    // zeros, no gradient
  kNonFinite,  // NaN, no gradient
  kBadIndex,   // an error
};

// The value of every bin of a box that is not pooled.
DETOPS_INLINE float fill_value(RoiStatus status) {
  return status == RoiStatus::kNonFinite ? kNaN<float> : 0.0f;
}

// What a batch index outside the batch means.
enum class OutOfRangeIndex : uint8_t { kRefused, kPadding };

template <class Coord>
DETOPS_INLINE RoiStatus status_of_index(Coord index, int64_t batch, OutOfRangeIndex out_of_range) {
  if (index != std::floor(index)) return RoiStatus::kBadIndex;
  if (index >= 0 && static_cast<double>(index) < static_cast<double>(batch))
    return RoiStatus::kPooled;
  return index == -1 || out_of_range == OutOfRangeIndex::kPadding ? RoiStatus::kPadding
                                                                  : RoiStatus::kBadIndex;
}

// One row or column of bins: its index, and the pixels or samples that it holds.
struct BinSpan {
  int index = 0;
  Span members;
};

// Only a pooled region has meaningful axes.
template <class Axis>
struct Region {
  RoiStatus status = RoiStatus::kPadding;
  int level = 0;
  int64_t image = 0;
  Axis y{}, x{};

  DETOPS_INLINE bool pooled() const { return status == RoiStatus::kPooled; }
  DETOPS_INLINE float fill_value() const { return detops::fill_value(status); }
};

}  // namespace detops
