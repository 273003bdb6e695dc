// The IoU of every pair of two sets of boxes, and the matching of anchors that never stores it.
#pragma once

#include "core/maximum.h"
#include "core/rotated_box.h"
#include "core/target.h"

namespace detops {

// All three arrays have one dtype.
struct PairwiseIou {
  Array first, second;  // [batch, rows, 4] and [batch, columns, 4]
  int64_t batch, rows, columns;
  Array output;  // [batch, rows, columns]

  template <Target>
  void run(Context&) const;
};

// The same for float64 boxes [batch, ..., 5] and an output of either real dtype.
struct RotatedIou : PairwiseIou {
  template <Target>
  void run(Context&) const;
};

// Each anchor gets the first target that overlaps it most, or a code if that overlap is low.
// With `keep_best_anchors`, an anchor that overlaps some target as much as any does is exempt.
struct MatchBoxes {
  static constexpr int kBelowLow = -1, kBetween = -2;
  static constexpr int kMostTargets = 1 << 24;  // the CPU counts them in floating-point lanes

  Array targets, anchors;  // of one dtype
  int target_count;
  int64_t anchor_count;
  double high_threshold, low_threshold;
  bool keep_best_anchors;
  int64_t* matches;

  template <class Real>
  DETOPS_INLINE int64_t verdict(Real overlap, int target, bool exempt) const {
    if (exempt) return target;
    if (overlap < static_cast<Real>(low_threshold)) return kBelowLow;
    return overlap < static_cast<Real>(high_threshold) ? kBetween : target;
  }

  template <Target>
  void run(Context&) const;
};

template <class Real>
DETOPS_INLINE Box<Real> box_at(Array boxes, int64_t index) {
  return Box<Real>::from(boxes.as<Real>() + 4 * index);
}

}  // namespace detops
