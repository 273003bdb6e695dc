// Matches anchors to targets by IoU, without storing the matrix.
#pragma once

#include "core/box.h"
#include "core/lanewise.h"
#include "core/maximum.h"
#include "core/target.h"

namespace detops {

// Finds for each anchor the first target that overlaps it most, and the last that claims it. A
// target claims the anchors that it overlaps most, if that is by `min_claim` or more.
struct MatchBoxes {
  static constexpr int kBelowLow = -1, kBetween = -2, kUnclaimed = -1;
  static constexpr int kMaxTargets = 1 << 24;  // the CPU counts them in floating-point lanes

  Array targets{}, anchors{};  // of one dtype
  int target_count = 0;
  int64_t anchor_count = 0;
  double min_union = -kInfinity<double>;  // a smaller union counts as this
  double min_claim;                       // infinite for no claims
  // An unclaimed anchor whose overlap is under these gets kBetween or kBelowLow as its match.
  double high_threshold = -kInfinity<double>, low_threshold = -kInfinity<double>;
  int64_t* matches;
  Array overlaps{};  // of the matches; written only with `claims`
  int64_t* claims = nullptr;

  DETOPS_INLINE bool has_claims() const { return min_claim < kInfinity<double>; }

  // Coord is a scalar or a SIMD vector. See Note [Exact IoU].
  template <class Coord>
  static DETOPS_INLINE Coord overlap(const Box<Coord>& a, const Box<Coord>& b, Coord min_union) {
    const Coord shared = intersection(a, b), whole = (a.area() + b.area()) - shared;
    return shared / choose(whole < min_union, min_union, whole);
  }

  template <class Coord>
  DETOPS_INLINE void write(int64_t anchor, Coord overlap, int target, int claim) const {
    const bool exempt = claim != kUnclaimed;
    matches[anchor] = exempt                                         ? target
                      : overlap < static_cast<Coord>(low_threshold)  ? kBelowLow
                      : overlap < static_cast<Coord>(high_threshold) ? kBetween
                                                                     : target;
    if (claims == nullptr) return;
    overlaps.as<Coord>()[anchor] = overlap;
    claims[anchor] = claim;
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
