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
  DETOPS_EXPORT void run(Context&) const;
};

template <class T, bool kGaussian>
struct Decay {
  using Coord = T;                                  // of scores too
  static constexpr Coord kOut = -kInfinity<Coord>;  // the score of one that is selected or dropped

  Coord iou_threshold, sigma, score_threshold;

  DETOPS_INLINE Coord admit(Coord score) const { return score > score_threshold ? score : kOut; }

  // An IoU up to this changes no score. A Gaussian factor then rounds to 1.
  Coord harmless_iou() const {
    constexpr Coord kUnnoticed = std::numeric_limits<Coord>::epsilon() / 8;
    return kGaussian ? std::sqrt(kUnnoticed * sigma) : max_of(iou_threshold, Coord(0));
  }

  // Boxes that are apart, inverted or not finite leave each other alone.
  DETOPS_INLINE Coord operator()(Coord score, const Box<Coord>& box,
                                 const Box<Coord>& selected) const {
    const Coord ratio = iou(box, selected), overlap = ratio > 0 ? ratio : 0;
    if constexpr (kGaussian) return admit(score * exp_of_negative(-(overlap * overlap) / sigma));
    return admit(score * (overlap > iou_threshold ? 1 - overlap : 1));
  }
};

template <class Body>
void with_decay(const SoftSuppress& task, Body body) {
  with_type(ComputeTypes{}, task.scores.dtype, [&]<class Coord>(Coord) {
    const Coord threshold = exact_threshold<Coord>(task.iou_threshold);
    const Coord sigma = max_of(static_cast<Coord>(task.sigma), std::numeric_limits<Coord>::min());
    const auto floor = static_cast<Coord>(task.candidates.score_threshold);
    if (task.gaussian) {
      body(Decay<Coord, true>{threshold, sigma, floor});
    } else {
      body(Decay<Coord, false>{threshold, sigma, floor});
    }
  });
}

}  // namespace detops
