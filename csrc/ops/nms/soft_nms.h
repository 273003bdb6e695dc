// Soft-NMS (Bodla et al., 2017): the best candidate is selected, and those of its label lose score
// by how much they overlap it. One whose score is not above the threshold drops out.
#pragma once

#include "core/elementary.h"
#include "ops/nms/nms.h"

namespace detops {

// Boxes and scores are of one dtype, and one row.
struct SoftSuppress {
  Candidates candidates;
  bool gaussian;
  double iou_threshold, sigma;
  int limit;      // at least 1
  int64_t* kept;  // [limit]
  Array scores;   // [limit]: those of `kept` when they were selected
  int64_t* count;

  template <Target>
  void run(Context&) const;
};

template <class Real, bool kGaussian>
struct Decay {
  using Number = Real;
  static constexpr Real kOut = -kInfinity<Real>;  // the score of one that is selected or dropped

  Real iou_threshold, sigma, score_threshold;

  DETOPS_INLINE Real admit(Real score) const { return score > score_threshold ? score : kOut; }

  // Boxes that are apart, inverted or not finite leave each other alone.
  DETOPS_INLINE Real operator()(Real score, const Box<Real>& box, const Box<Real>& selected) const {
    const Real ratio = iou(box, selected), overlap = ratio > 0 ? ratio : 0;
    if constexpr (kGaussian) return admit(score * exp_of_negative(-(overlap * overlap) / sigma));
    return admit(score * (overlap > iou_threshold ? 1 - overlap : 1));
  }
};

template <class Body>
void with_decay(const SoftSuppress& task, Body body) {
  with_type(Reals{}, task.scores.dtype, [&]<class Real>(Real) {
    const Real threshold = exact_threshold<Real>(task.iou_threshold);
    const Real sigma = greater(static_cast<Real>(task.sigma), std::numeric_limits<Real>::min());
    const auto floor = static_cast<Real>(task.candidates.score_threshold);
    task.gaussian ? body(Decay<Real, true>{threshold, sigma, floor})
                  : body(Decay<Real, false>{threshold, sigma, floor});
  });
}

template <class Real>
struct Leader {
  Real score;
  int index;

  DETOPS_INLINE bool leads(const Leader& other) const {
    return score > other.score || (score == other.score && index < other.index);
  }
};

}  // namespace detops
