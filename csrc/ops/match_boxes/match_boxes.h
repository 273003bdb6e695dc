// Matches anchors to targets by IoU, without storing the matrix.
#pragma once

#include "core/box.h"
#include "core/maximum.h"
#include "core/target.h"

namespace detops {

// Each anchor gets the first target that overlaps it most, or a code if that overlap is low.
// With `keep_best_anchors`, an anchor that overlaps some target as much as any does is exempt.
struct MatchBoxes {
  static constexpr int kBelowLow = -1, kBetween = -2;
  static constexpr int kMaxTargets = 1 << 24;  // the CPU counts them in floating-point lanes

  Array targets, anchors;  // of one dtype
  int target_count;
  int64_t anchor_count;
  double high_threshold, low_threshold;
  bool keep_best_anchors;
  int64_t* matches;

  template <class Coord>
  DETOPS_INLINE int64_t match_of(Coord overlap, int target, bool exempt) const {
    if (exempt) return target;
    if (overlap < static_cast<Coord>(low_threshold)) return kBelowLow;
    return overlap < static_cast<Coord>(high_threshold) ? kBetween : target;
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
