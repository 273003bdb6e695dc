#include <ATen/ExpandUtils.h>
#include <ATen/ops/cat.h>

#include "binding/binding.h"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

enum class Format { kCorners, kCornerAndSize, kCentreAndSize };

at::ScalarType common_type(const at::Tensor& a, const at::Tensor& b) {
  return c10::promoteTypes(sum_type(a), sum_type(b));
}

at::Tensor as_corners(const at::Tensor& boxes, Format format) {
  if (format == Format::kCorners) return boxes;
  const at::Tensor point = boxes.narrow(-1, 0, 2), size = boxes.narrow(-1, 2, 2);
  if (format == Format::kCornerAndSize) return at::cat({point, point.add(size)}, -1);
  return at::cat({point.sub(size, 0.5), point.add(size, 0.5)}, -1);
}

at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view fmt) {
  const Checks check("box_iou", boxes1);
  const auto format = check.option<Format>("fmt", fmt,
                                           {{"xyxy", Format::kCorners},
                                            {"xywh", Format::kCornerAndSize},
                                            {"cxcywh", Format::kCentreAndSize}});
  const auto batch_of = [&](const char* name, const at::Tensor& boxes) {
    check.tensor(name, boxes);
    check.expect(boxes.dim() >= 2 && boxes.size(-1) == 4, name, " of shape [..., N, 4], got ",
                 boxes.sizes());
    return boxes.sizes().slice(0, boxes.dim() - 2);
  };
  const at::IntArrayRef batch1 = batch_of("boxes1", boxes1), batch2 = batch_of("boxes2", boxes2);
  check.expect(at::are_expandable(batch1, batch2), "leading dimensions that broadcast, got ",
               boxes1.sizes(), " and ", boxes2.sizes());
  const std::vector<int64_t> batch = at::infer_size(batch1, batch2);
  const auto batch_of_matrices = [&](int64_t rows, int64_t columns) {
    std::vector<int64_t> sizes = batch;
    sizes.insert(sizes.end(), {rows, columns});
    return sizes;
  };
  const at::ScalarType type = common_type(boxes1, boxes2);
  const auto prepare = [&](const at::Tensor& boxes) {
    return as_corners(boxes.to(type), format).expand(batch_of_matrices(-1, 4)).contiguous();
  };
  const at::Tensor first = prepare(boxes1), second = prepare(boxes2);
  const int64_t rows = first.size(-2), columns = second.size(-2);
  const at::Tensor output = allocate(batch_of_matrices(rows, columns), first.options());
  run(check.device(), PairwiseIou{array_of(first), array_of(second), c10::multiply_integers(batch),
                                  rows, columns, array_of(output)});
  return output;
}

at::Tensor match_boxes(const at::Tensor& targets, const at::Tensor& anchors, double high_threshold,
                       double low_threshold, bool allow_low_quality_matches) {
  const Checks check("match_boxes", targets);
  check.shape("targets", targets, {"M", 4});
  check.shape("anchors", anchors, {"N", 4});
  check.within("a number of targets", targets.size(0), 0, MatchBoxes::kMostTargets);
  check.expect(low_threshold <= high_threshold, "low_threshold <= high_threshold, got ",
               low_threshold, " and ", high_threshold);
  const at::Tensor matches = allocate({anchors.size(0)}, anchors.options().dtype(at::kLong));
  if (targets.numel() == 0 || anchors.numel() == 0) return matches.fill_(MatchBoxes::kBelowLow);
  const at::ScalarType type = common_type(targets, anchors);
  const at::Tensor first = targets.to(type).contiguous(), second = anchors.to(type).contiguous();
  run(check.device(), MatchBoxes{array_of(first), array_of(second), static_cast<int>(first.size(0)),
                                 second.size(0), high_threshold, low_threshold,
                                 allow_low_quality_matches, matches.data_ptr<int64_t>()});
  return matches;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m, "box_iou(Tensor boxes1, Tensor boxes2, str fmt='xyxy') -> Tensor", TORCH_FN(box_iou));
  define_without_gradient(m,
                          "match_boxes(Tensor targets, Tensor anchors, float high_threshold, "
                          "float low_threshold, bool allow_low_quality_matches=False) -> Tensor",
                          TORCH_FN(match_boxes));
}

}  // namespace detops
