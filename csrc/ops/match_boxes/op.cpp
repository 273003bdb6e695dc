#include "binding/binding.h"
#include "ops/match_boxes/match_boxes.h"

namespace detops {
namespace {

at::Tensor match_boxes(const at::Tensor& targets, const at::Tensor& anchors, double high_threshold,
                       double low_threshold, bool allow_low_quality_matches) {
  const Checks check("match_boxes", targets);
  check.shape("targets", targets, {"M", 4});
  check.shape("anchors", anchors, {"N", 4});
  check.within("a number of targets", targets.size(0), 0, MatchBoxes::kMaxTargets);
  check.expect(low_threshold <= high_threshold, "low_threshold <= high_threshold, got ",
               low_threshold, " and ", high_threshold);
  const at::Tensor matches = allocate({anchors.size(0)}, anchors.options().dtype(at::kLong));
  if (targets.numel() == 0 || anchors.numel() == 0) return matches.fill_(MatchBoxes::kBelowLow);
  const at::ScalarType type = acc_type(targets, anchors);
  const at::Tensor first = targets.to(type).contiguous(), second = anchors.to(type).contiguous();
  run(check.device(), MatchBoxes{.targets = array_of(first),
                                 .anchors = array_of(second),
                                 .target_count = static_cast<int>(first.size(0)),
                                 .anchor_count = second.size(0),
                                 .high_threshold = high_threshold,
                                 .low_threshold = low_threshold,
                                 .keep_best_anchors = allow_low_quality_matches,
                                 .matches = matches.data_ptr<int64_t>()});
  return matches;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define_without_gradient(m,
                          "match_boxes(Tensor targets, Tensor anchors, float high_threshold, "
                          "float low_threshold, bool allow_low_quality_matches=False) -> Tensor",
                          TORCH_FN(match_boxes));
}

}  // namespace detops
