#include "binding/binding.h"
#include "ops/match_boxes/match_boxes.h"

namespace detops {
namespace {

// Returns room for the matches.
at::Tensor check_boxes(const Checks& check, const at::Tensor& targets, const at::Tensor& anchors) {
  check.shape("targets", targets, {"M", 4});
  check.shape("anchors", anchors, {"N", 4});
  check.within("a number of targets", targets.size(0), 0, MatchBoxes::kMaxTargets);
  return allocate({anchors.size(0)}, anchors.options().dtype(at::kLong));
}

// Completes `task` with the boxes, and runs it.
void match(const Checks& check, const at::Tensor& targets, const at::Tensor& anchors,
           MatchBoxes task) {
  const at::ScalarType type = acc_type(targets, anchors);
  const at::Tensor first = targets.to(type).contiguous(), second = anchors.to(type).contiguous();
  task.targets = array_of(first);
  task.anchors = array_of(second);
  task.target_count = static_cast<int>(first.size(0));
  task.anchor_count = second.size(0);
  // A target that touches no anchor overlaps them all alike, and must not claim them all.
  task.min_claim = max_of<double>(task.min_claim, std::numeric_limits<float>::min());
  if (task.anchor_count > 0) run(check.device(), task);
}

at::Tensor match_boxes(const at::Tensor& targets, const at::Tensor& anchors, double high_threshold,
                       double low_threshold, bool allow_low_quality_matches) {
  const Checks check("match_boxes", targets);
  const at::Tensor matches = check_boxes(check, targets, anchors);
  check.expect(low_threshold <= high_threshold, "low_threshold <= high_threshold, got ",
               low_threshold, " and ", high_threshold);
  if (targets.numel() == 0) return matches.fill_(MatchBoxes::kBelowLow);
  match(check, targets, anchors,
        {.min_claim = allow_low_quality_matches ? 0 : kInfinity<double>,
         .high_threshold = high_threshold,
         .low_threshold = low_threshold,
         .matches = matches.data_ptr<int64_t>()});
  return matches;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> assign_boxes(const at::Tensor& targets,
                                                            const at::Tensor& anchors,
                                                            double min_union, double min_claim) {
  const Checks check("_assign_boxes", targets);
  const at::Tensor matches = check_boxes(check, targets, anchors);
  check.not_nan("min_union", min_union);
  check.not_nan("min_claim", min_claim);
  const at::Tensor claims = allocate(matches.sizes(), matches.options());
  const at::Tensor overlaps =
      allocate(matches.sizes(), matches.options().dtype(acc_type(targets, anchors)));
  if (targets.numel() == 0)
    return {matches.zero_(), overlaps.zero_(), claims.fill_(MatchBoxes::kUnclaimed)};
  match(check, targets, anchors,
        {.min_union = min_union,
         .min_claim = min_claim,
         .matches = matches.data_ptr<int64_t>(),
         .overlaps = array_of(overlaps),
         .claims = claims.data_ptr<int64_t>()});
  return {matches, overlaps, claims};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define_without_gradient(m,
                          "match_boxes(Tensor targets, Tensor anchors, float high_threshold, "
                          "float low_threshold, bool allow_low_quality_matches=False) -> Tensor",
                          TORCH_FN(match_boxes));
  define_without_gradient(m,
                          "_assign_boxes(Tensor targets, Tensor anchors, float min_union, "
                          "float min_claim) -> (Tensor matches, Tensor overlaps, Tensor claims)",
                          TORCH_FN(assign_boxes));
}

}  // namespace detops
