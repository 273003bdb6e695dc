// The sigmoid focal loss (Lin et al., 2017), and its gradient.
#pragma once

#include "core/lanewise.h"
#include "core/target.h"

namespace detops {

// Pack is a scalar or a SIMD vector. Math has exp_of_negative, log1p and pow for it.
//
// Both probabilities come from exp(-|x|), and neither from 1 minus the other. So they keep their
// digits, and stay finite, at any logit.
template <class Pack, class Math>
class FocalTerms {
 public:
  using T = LaneOf<Pack>;

  struct Settings {
    T positive_weight, negative_weight, gamma;
  };

  DETOPS_INLINE FocalTerms(Pack logit, Pack target, Settings settings)
      : gamma_(settings.gamma), target_(target), other_(Pack(1) - target) {
    const Pack zero(0), size = magnitude(logit), odds = Math::exp_of_negative(zero - size);
    const Pack likelier = Pack(1) / (Pack(1) + odds), unlikelier = odds * likelier;
    const auto negative = logit < zero;
    positive_ = choose(negative, unlikelier, likelier);
    negative_ = choose(negative, likelier, unlikelier);
    cross_entropy_ = choose(negative, target_, other_) * size + Math::log1p(odds);
    one_minus_pt_ = positive_ * other_ + negative_ * target_;
    const Pack weight =
        Pack(settings.positive_weight) * target_ + Pack(settings.negative_weight) * other_;
    factor_ = weight * Math::pow(one_minus_pt_, gamma_);
  }

  DETOPS_INLINE Pack loss() const { return factor_ * cross_entropy_; }

  // The derivative by the logit. It avoids (1 - p_t)^(gamma - 1), which is infinite at p_t = 1 for
  // gamma < 1.
  DETOPS_INLINE Pack slope() const {
    const Pack zero(0);
    const Pack spread = choose(one_minus_pt_ == zero, zero, positive_ * negative_ / one_minus_pt_);
    const Pack by_entropy = positive_ * other_ - negative_ * target_;
    // The cross entropy comes last: it is huge only where the spread is 0.
    return factor_ * (by_entropy + cross_entropy_ * (Pack(gamma_) * (other_ - target_) * spread));
  }

 private:
  T gamma_;
  Pack target_, other_;       // how much it is a positive, and a negative
  Pack positive_, negative_;  // the probabilities given to each
  Pack cross_entropy_, one_minus_pt_, factor_;
};

// One pass over the logits. With `grad` it writes their gradient, and otherwise the loss.
struct FocalLoss {
  static constexpr int kElementsPerSum = 8192;

  Array logits;  // [count]
  int64_t count;
  Array targets;          // [count], of the logits' dtype or its AccType; or null
  const int64_t* labels;  // or else [count / classes], where `classes` is the background
  int classes;
  bool ignores;  // whether a row whose label is `ignored` gives 0
  int64_t ignored;
  double alpha, gamma;
  Array grad;  // of the logits' AccType: [count], or with `one_grad` one for all
  bool one_grad;
  Array output;  // [count]: the gradient in the logits' dtype, or the loss in its AccType
  double* sums;  // or else the loss, summed over each kElementsPerSum

  DETOPS_INLINE bool is_ignored(int64_t label) const { return ignores && label == ignored; }
  DETOPS_INLINE bool is_valid(int64_t label) const {
    return (label >= 0 && label <= classes) || is_ignored(label);
  }

  template <class Terms, class T = typename Terms::T>
  DETOPS_INLINE typename Terms::Settings settings() const {
    return {T(alpha < 0 ? 1 : alpha), T(alpha < 0 ? 1 : 1 - alpha), T(gamma)};
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
