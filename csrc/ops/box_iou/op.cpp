#include <ATen/ExpandUtils.h>
#include <ATen/ops/cat.h>

#include "binding/binding.h"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

at::ScalarType common_type(const at::Tensor& a, const at::Tensor& b) {
  return c10::promoteTypes(sum_type(a), sum_type(b));
}

// Conversions to the formats of the kernels: xyxy, or for rotated boxes cxcywhr.

at::Tensor unchanged(const at::Tensor& boxes) {
  return boxes;
}

at::Tensor from_xywh(const at::Tensor& boxes) {
  const at::Tensor corner = boxes.narrow(-1, 0, 2);
  return at::cat({corner, corner.add(boxes.narrow(-1, 2, 2))}, -1);
}

at::Tensor from_cxcywh(const at::Tensor& boxes) {
  const at::Tensor centre = boxes.narrow(-1, 0, 2), size = boxes.narrow(-1, 2, 2);
  return at::cat({centre.sub(size, 0.5), centre.add(size, 0.5)}, -1);
}

at::Tensor from_xywhr(const at::Tensor& boxes) {
  const std::vector<at::Tensor> v = boxes.split(1, -1);
  const at::Tensor cos = v[4].deg2rad().cos(), sin = v[4].deg2rad().sin();
  const at::Tensor x = v[0].addcmul(v[2], cos, 0.5).addcmul(v[3], sin, 0.5);
  const at::Tensor y = v[1].addcmul(v[2], sin, -0.5).addcmul(v[3], cos, 0.5);
  return at::cat({x, y, boxes.narrow(-1, 2, 3)}, -1);
}

at::Tensor from_xyxyxyxy(const at::Tensor& boxes) {
  const std::vector<at::Tensor> corner = boxes.split(2, -1);
  const std::vector<at::Tensor> top = corner[1].sub(corner[0]).split(1, -1);
  const std::vector<at::Tensor> side = corner[2].sub(corner[1]).split(1, -1);
  return at::cat({corner[0].lerp(corner[2], 0.5), top[0].hypot(top[1]), side[0].hypot(side[1]),
                  top[1].neg().atan2(top[0]).rad2deg()},
                 -1);
}

struct Format {
  int64_t width;
  at::Tensor (*convert)(const at::Tensor&);

  bool rotated() const { return width > 4; }
};

constexpr Format kCxcywhr{5, unchanged};

at::Tensor iou_matrix(const Checks& check, const at::Tensor& boxes1, const at::Tensor& boxes2,
                      Format format) {
  const auto batch_of = [&](const char* name, const at::Tensor& boxes) {
    check.tensor(name, boxes);
    check.expect(boxes.dim() >= 2 && boxes.size(-1) == format.width, name, " of shape [..., N, ",
                 format.width, "], got ", boxes.sizes());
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
    const at::Tensor wide = boxes.to(format.rotated() ? at::kDouble : type);
    return format.convert(wide).expand(batch_of_matrices(-1, -1)).contiguous();
  };
  const at::Tensor first = prepare(boxes1), second = prepare(boxes2);
  const int64_t rows = first.size(-2), columns = second.size(-2);
  const at::Tensor output = allocate(batch_of_matrices(rows, columns), first.options().dtype(type));
  if (output.numel() == 0) return output;
  const PairwiseIou task{array_of(first), array_of(second), c10::multiply_integers(batch), rows,
                         columns,         array_of(output)};
  format.rotated() ? run(check.device(), RotatedIou{task}) : run(check.device(), task);
  return output;
}

at::Tensor box_iou(const at::Tensor& boxes1, const at::Tensor& boxes2, std::string_view fmt) {
  const Checks check("box_iou", boxes1);
  return iou_matrix(check, boxes1, boxes2,
                    check.option<Format>("fmt", fmt,
                                         {{"xyxy", {4, unchanged}},
                                          {"xywh", {4, from_xywh}},
                                          {"cxcywh", {4, from_cxcywh}},
                                          {"cxcywhr", kCxcywhr},
                                          {"xywhr", {5, from_xywhr}},
                                          {"xyxyxyxy", {8, from_xyxyxyxy}}}));
}

at::Tensor box_iou_rotated(const at::Tensor& boxes1, const at::Tensor& boxes2) {
  return iou_matrix({"box_iou_rotated", boxes1}, boxes1, boxes2, kCxcywhr);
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
  define_without_gradient(m, "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
                          TORCH_FN(box_iou_rotated));
  define_without_gradient(m,
                          "match_boxes(Tensor targets, Tensor anchors, float high_threshold, "
                          "float low_threshold, bool allow_low_quality_matches=False) -> Tensor",
                          TORCH_FN(match_boxes));
}

}  // namespace detops
