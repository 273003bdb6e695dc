// Kept boxes, laid out so that a candidate meets a whole vector of them at once.
#pragma once

#include "core/box.h"
#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Real>
struct BoxChunk {
  static constexpr int kCapacity = kLanes<Vec<Real>>;

  Vec<Real> x1, y1, x2, y2;

  // A NaN area makes the IoU of a vacant lane NaN, which exceeds no threshold.
  static DETOPS_INLINE BoxChunk vacant() {
    const Vec<Real> nan(kNaN<Real>);
    return {nan, nan, nan, nan};
  }

  DETOPS_INLINE void set(int lane, const Box<Real>& box) {
    // A blend, because a vector load would stall behind a store to one of its lanes.
    const Vec<Real> here = Vec<Real>::arange(0, 1) == Vec<Real>(static_cast<Real>(lane));
    x1 = Vec<Real>::blendv(x1, box.x1, here);
    y1 = Vec<Real>::blendv(y1, box.y1, here);
    x2 = Vec<Real>::blendv(x2, box.x2, here);
    y2 = Vec<Real>::blendv(y2, box.y2, here);
  }
};

// A candidate, repeated in every lane.
template <class Real>
class Probe {
 public:
  DETOPS_INLINE Probe(const Box<Real>& box, Real iou_threshold)
      : box_{box.x1, box.y1, box.x2, box.y2}, threshold_(iou_threshold) {}

  DETOPS_INLINE bool suppressed_by(const BoxChunk<Real>& chunk) const {
    return true_lanes(iou(box_, {chunk.x1, chunk.y1, chunk.x2, chunk.y2}) > threshold_) != 0;
  }

 private:
  Box<Vec<Real>> box_;
  Vec<Real> threshold_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
