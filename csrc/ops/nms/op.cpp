#include <ATen/core/LegacyTypeDispatch.h>

#include "binding/binding.h"
#include "binding/box_formats.h"
#include "binding/masks.h"
#include "ops/nms/best_class.h"
#include "ops/nms/merge.h"
#include "ops/nms/op_suppression.h"
#include "ops/nms/soft_nms.h"

namespace detops {
namespace {

at::Tensor suppress_one_image(const char* op, BoxFormat format, const at::Tensor& boxes,
                              const at::Tensor& scores, const std::optional<at::Tensor>& idxs,
                              double iou_threshold, std::optional<int64_t> max_output) {
  const Checks check(op, boxes);
  const int64_t limit =
      check_one_image(check, boxes, format, scores, idxs, {iou_threshold}, max_output);
  const Metric metric = format == BoxFormat::kCuboid ? Metric::kIou : Metric::kPlainIou;
  return Suppression(boxes, format, scores, boxes.size(0), {iou_threshold, metric}, idxs)
      .select(limit);
}

// Neither overlaps nor order depend on the scale or the zero point.
at::Tensor codes_if_quantized(const at::Tensor& tensor) {
  return tensor.is_quantized() && tensor.qscheme() == at::kPerTensorAffine ? tensor.int_repr()
                                                                           : tensor;
}

at::Tensor nms(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
               std::optional<int64_t> max_output) {
  return suppress_one_image("nms", BoxFormat::kCorners, codes_if_quantized(boxes),
                            codes_if_quantized(scores), {}, iou_threshold, max_output);
}

at::Tensor batched_nms(const at::Tensor& boxes, const at::Tensor& scores, const at::Tensor& idxs,
                       double iou_threshold, std::optional<int64_t> max_output) {
  // torchvision takes empty input of any shape.
  if (boxes.numel() == 0 && scores.numel() == 0 && idxs.numel() == 0) {
    return suppress_one_image("batched_nms", BoxFormat::kCorners, boxes.flatten(), scores.flatten(),
                              idxs.flatten(), iou_threshold, max_output);
  }
  return suppress_one_image("batched_nms", BoxFormat::kCorners, boxes, scores, idxs, iou_threshold,
                            max_output);
}

at::Tensor nms_rotated(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                       const std::optional<at::Tensor>& idxs, std::optional<int64_t> max_output) {
  return suppress_one_image("nms_rotated", BoxFormat::kRotated, boxes, scores, idxs, iou_threshold,
                            max_output);
}

at::Tensor nms_3d(const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold,
                  const std::optional<at::Tensor>& idxs, std::optional<int64_t> max_output) {
  return suppress_one_image("nms_3d", BoxFormat::kCuboid, boxes, scores, idxs, iou_threshold,
                            max_output);
}

at::Tensor mask_nms(const at::Tensor& masks, const at::Tensor& scores, double threshold,
                    std::string_view metric, const std::optional<at::Tensor>& idxs,
                    std::optional<int64_t> max_output) {
  const Checks check("mask_nms", masks);
  check_masks(check, "masks", masks);
  Threshold wanted{threshold, metric_named(check, metric, BoxFormat::kMask), "threshold"};
  const int64_t limit = check_ranking(check, masks.size(0), scores, idxs, wanted, max_output);
  const Packing packed(is_column_major(masks) ? masks.mT() : masks);
  wanted.masks = packed.masks;
  return Suppression(packed.boxes, BoxFormat::kMask, scores, masks.size(0), wanted, idxs)
      .select(limit);
}

Suppression grouping(const Checks& check, const at::Tensor& boxes, BoxFormat format,
                     const at::Tensor& scores, double threshold, std::string_view metric,
                     const std::optional<at::Tensor>& idxs) {
  Metric chosen = metric_named(check, metric, format);
  // kPlainIou is faster, and differs only for boxes without area, which then take no part.
  if (chosen == Metric::kIou && is_upright(format) && threshold >= 0) chosen = Metric::kPlainIou;
  const Threshold wanted{threshold, chosen, "threshold"};
  check_one_image(check, boxes, format, scores, idxs, wanted, {});
  return {boxes, format, scores, boxes.size(0), wanted, idxs};
}

std::tuple<at::Tensor, at::Tensor> group_boxes(const at::Tensor& boxes, const at::Tensor& scores,
                                               double threshold, std::string_view metric,
                                               const std::optional<at::Tensor>& idxs,
                                               std::string_view fmt) {
  const Checks check("group_boxes", boxes);
  return grouping(check, boxes, format_named(check, fmt), scores, threshold, metric, idxs).group();
}

std::tuple<at::Tensor, at::Tensor> merge_boxes(const at::Tensor& boxes, const at::Tensor& scores,
                                               double threshold, std::string_view metric,
                                               const std::optional<at::Tensor>& idxs,
                                               std::string_view method) {
  const Checks check("merge_boxes", boxes);
  const bool weighted =
      check.option<bool>("method", method, {{"union", false}, {"weighted", true}});
  const Suppression suppression =
      grouping(check, boxes, BoxFormat::kCorners, scores, threshold, metric, idxs);
  const auto [kept, owners] = suppression.group();
  const at::Tensor merged = allocate({kept.size(0), 4}, boxes.options().dtype(acc_type(boxes)));
  if (merged.numel() == 0) return {merged, kept};
  run(check.device(), MergeGroups{.boxes = suppression.candidates.boxes,
                                  .scores = suppression.candidates.scores,
                                  .owners = owners.const_data_ptr<int64_t>(),
                                  .kept = kept.const_data_ptr<int64_t>(),
                                  .count = owners.size(0),
                                  .groups = kept.size(0),
                                  .weighted = weighted,
                                  .merged = array_of(merged)});
  return {merged, kept};
}

std::tuple<at::Tensor, at::Tensor> soft_nms(const at::Tensor& boxes, const at::Tensor& scores,
                                            double iou_threshold, double sigma,
                                            double score_threshold, std::string_view method,
                                            const std::optional<at::Tensor>& idxs,
                                            std::optional<int64_t> max_output) {
  const Checks check("soft_nms", boxes);
  const int64_t limit = check_one_image(check, boxes, BoxFormat::kCorners, scores, idxs,
                                        {iou_threshold}, max_output, score_threshold);
  check.floating("scores", scores);
  check.positive("sigma", sigma);
  const bool gaussian =
      check.option<bool>("method", method, {{"gaussian", true}, {"linear", false}});
  const at::AutoDispatchBelowADInplaceOrView no_gradient;
  const at::ScalarType type = acc_type(boxes, scores);
  Suppression suppression(boxes.to(type), BoxFormat::kCorners, scores.to(type), boxes.size(0),
                          {iou_threshold}, idxs);
  suppression.set_score_threshold(score_threshold, scores);
  const at::Tensor kept = suppression.new_indices({limit}), count = suppression.new_indices({});
  const at::Tensor decayed = allocate({limit}, scores.options().dtype(type));
  if (limit > 0) {
    run(check.device(), SoftSuppress{.candidates = suppression.candidates,
                                     .gaussian = gaussian,
                                     .iou_threshold = iou_threshold,
                                     .sigma = sigma,
                                     .limit = static_cast<int>(limit),
                                     .kept = kept.data_ptr<int64_t>(),
                                     .scores = array_of(decayed),
                                     .count = count.data_ptr<int64_t>()});
  }
  const int64_t selected = limit > 0 ? count.item<int64_t>() : 0;
  return {leading(kept, selected), leading(decayed, selected).to(scores.scalar_type())};
}

// The padded forms tell rotated boxes by their fifth column.
BoxFormat format_by_width(const at::Tensor& boxes) {
  return boxes.dim() > 0 && boxes.size(-1) == 5 ? BoxFormat::kRotated : BoxFormat::kCorners;
}

std::tuple<at::Tensor, at::Tensor> nms_padded(const at::Tensor& boxes, const at::Tensor& scores,
                                              double iou_threshold, int64_t max_output,
                                              std::optional<double> score_threshold,
                                              const std::optional<at::Tensor>& labels) {
  const Checks check("nms_padded", boxes);
  const BoxFormat format = format_by_width(boxes);
  check.shape("boxes", boxes, {"B", "N", values_per_box(format)});
  const int64_t batch = boxes.size(0), count = boxes.size(1);
  check.shape("scores", scores, {batch, count});
  if (labels) check.shape("labels", *labels, {batch, count}, Elements::kNumbersOrBool);
  check_options(check, count, {iou_threshold}, max_output, score_threshold);
  Suppression suppression(boxes, format, scores, count, {iou_threshold}, labels);
  suppression.candidates.rows = batch;
  suppression.set_score_threshold(score_threshold, scores);
  return suppression.select_padded(max_output);
}

// Reduces [B, N, C] scores to each box's best score and its class, both [B, N].
std::tuple<at::Tensor, at::Tensor> best_scores_and_classes(const Checks& check,
                                                           const at::Tensor& scores) {
  check.within("scores with a number of classes", scores.size(2), 1, 1 << 24);
  const bool by_class = scores.stride(1) < scores.stride(2);
  const at::Tensor dense = as_scores(by_class ? scores.mT() : scores);
  const at::Tensor best = allocate(scores.sizes().slice(0, 2), dense.options());
  const at::Tensor labels = allocate(best.sizes(), dense.options().dtype(at::kLong));
  run(check.device(), BestClass{.scores = array_of(dense),
                                .by_class = by_class,
                                .batch = scores.size(0),
                                .count = scores.size(1),
                                .classes = static_cast<int>(scores.size(2)),
                                .best = array_of(best),
                                .labels = labels.data_ptr<int64_t>()});
  return {best, labels};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> multiclass_nms(
    const at::Tensor& boxes, const at::Tensor& scores, double iou_threshold, int64_t max_output,
    std::optional<double> score_threshold, bool best_class) {
  const Checks check("multiclass_nms", boxes);
  check.shape("scores", scores, {"B", "N", "C"});
  const int64_t batch = scores.size(0), count = scores.size(1), classes = scores.size(2);
  const bool box_per_class = boxes.dim() == 4;
  const BoxFormat format = format_by_width(boxes);
  if (box_per_class) {
    check.shape("boxes", boxes, {batch, count, classes, values_per_box(format)});
  } else {
    check.shape("boxes", boxes, {batch, count, values_per_box(format)});
  }
  const bool one_per_box = best_class && scores.numel() > 0;
  check_options(check, one_per_box ? count : count * classes, {iou_threshold}, max_output,
                score_threshold);
  if (one_per_box) {
    const auto [best, labels] = best_scores_and_classes(check, scores);
    const at::Tensor own =
        box_per_class
            ? boxes.to(acc_type(boxes)).take_along_dim(labels.view({batch, count, 1, 1}), 2)
            : boxes;
    Suppression suppression(own, format, best, count, {iou_threshold}, labels);
    suppression.candidates.rows = batch;
    suppression.set_score_threshold(score_threshold, scores);
    const auto [kept, counts] = suppression.select_padded(max_output);
    return {kept, labels.gather(1, kept.clamp_min(0)).masked_fill_(kept.lt(0), -1), counts};
  }
  Suppression suppression(boxes, format, scores, count * classes, {iou_threshold});
  Candidates& candidates = suppression.candidates;
  candidates.rows = batch;
  candidates.classes = static_cast<int>(clamp<int64_t>(classes, 1, kMaxCandidates));
  candidates.scores_per_box = box_per_class ? 1 : candidates.classes;
  suppression.set_score_threshold(score_threshold, scores);
  const auto [kept, counts] = suppression.select_padded(max_output);
  const at::Tensor labels = kept.fmod(candidates.classes).masked_fill_(kept.lt(0), -1);
  return {kept.floor_divide(candidates.classes), labels, counts};
}

at::Tensor non_max_suppression(const at::Tensor& boxes, const at::Tensor& scores,
                               int64_t max_output_boxes_per_class, double iou_threshold,
                               std::optional<double> score_threshold, bool center_point_box) {
  const Checks check("non_max_suppression", boxes);
  check.shape("boxes", boxes, {"B", "N", 4});
  const int64_t batch = boxes.size(0), count = boxes.size(1);
  check.shape("scores", scores, {batch, "C", count});
  check.at_least("max_output_boxes_per_class", max_output_boxes_per_class, 0);
  check.expect(iou_threshold >= 0 && iou_threshold <= 1, "iou_threshold from 0 to 1, got ",
               iou_threshold);
  check_options(check, count, {iou_threshold}, {}, score_threshold);
  const int64_t classes = scores.size(1), rows = batch * classes;
  const bool wide = boxes.scalar_type() == at::kDouble;
  const auto format = center_point_box ? BoxFormat::kCentreAndSize : BoxFormat::kEitherCorners;
  Suppression suppression(boxes, format, scores, count,
                          {wide ? iou_threshold : static_cast<float>(iou_threshold)});
  suppression.candidates.rows = rows;
  suppression.candidates.rows_per_image = classes;
  suppression.set_score_threshold(score_threshold, scores);
  if (scores.numel() == 0) return suppression.new_indices({0, 3});

  const int64_t limit =
      max_output_boxes_per_class ? min_of(max_output_boxes_per_class, count) : count;
  const at::Tensor kept = suppression.new_indices({rows, limit});
  const at::Tensor ends = suppression.select_into(kept).cumsum_(0);
  const at::Tensor selections = suppression.new_indices({ends[-1].item<int64_t>(), 3});
  run(check.device(), ListSelections{.kept = kept.const_data_ptr<int64_t>(),
                                     .kept_stride = limit,
                                     .ends = ends.const_data_ptr<int64_t>(),
                                     .rows = rows,
                                     .classes = classes,
                                     .selections = selections.data_ptr<int64_t>()});
  return selections;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define_without_gradient(m,
                          "multiclass_nms(Tensor boxes, Tensor scores, float iou_threshold, "
                          "SymInt max_output, float? score_threshold=None, bool best_class=False) "
                          "-> (Tensor indices, Tensor labels, Tensor counts)",
                          TORCH_FN(multiclass_nms));
  define_without_gradient(m,
                          "non_max_suppression(Tensor boxes, Tensor scores, "
                          "SymInt max_output_boxes_per_class=0, float iou_threshold=0.0, "
                          "float? score_threshold=None, bool center_point_box=False) -> Tensor",
                          TORCH_FN(non_max_suppression));
  define_without_gradient(m,
                          "nms_padded(Tensor boxes, Tensor scores, float iou_threshold, "
                          "SymInt max_output, float? score_threshold=None, Tensor? labels=None) "
                          "-> (Tensor indices, Tensor counts)",
                          TORCH_FN(nms_padded));
  define_without_gradient(
      m, "nms(Tensor boxes, Tensor scores, float iou_threshold, SymInt? max_output=None) -> Tensor",
      TORCH_FN(nms));
  define_without_gradient(m,
                          "batched_nms(Tensor boxes, Tensor scores, Tensor idxs, "
                          "float iou_threshold, SymInt? max_output=None) -> Tensor",
                          TORCH_FN(batched_nms));
  define_without_gradient(m,
                          "nms_rotated(Tensor boxes, Tensor scores, float iou_threshold, "
                          "Tensor? idxs=None, SymInt? max_output=None) -> Tensor",
                          TORCH_FN(nms_rotated));
  define_without_gradient(m,
                          "nms_3d(Tensor boxes, Tensor scores, float iou_threshold, "
                          "Tensor? idxs=None, SymInt? max_output=None) -> Tensor",
                          TORCH_FN(nms_3d));
  define_without_gradient(
      m,
      "mask_nms(Tensor masks, Tensor scores, float threshold, str metric='iou', "
      "Tensor? idxs=None, SymInt? max_output=None) -> Tensor",
      TORCH_FN(mask_nms));
  define_without_gradient(m,
                          "group_boxes(Tensor boxes, Tensor scores, float threshold, "
                          "str metric='iou', Tensor? idxs=None, str fmt='xyxy') "
                          "-> (Tensor kept, Tensor owners)",
                          TORCH_FN(group_boxes));
  define_without_gradient(m,
                          "merge_boxes(Tensor boxes, Tensor scores, float threshold, "
                          "str metric='ios', Tensor? idxs=None, str method='union') "
                          "-> (Tensor boxes, Tensor kept)",
                          TORCH_FN(merge_boxes));
  define_without_gradient(m,
                          "soft_nms(Tensor boxes, Tensor scores, float iou_threshold=0.3, "
                          "float sigma=0.5, float score_threshold=0.001, str method='gaussian', "
                          "Tensor? idxs=None, SymInt? max_output=None) "
                          "-> (Tensor indices, Tensor scores)",
                          TORCH_FN(soft_nms));
}

}  // namespace detops
