#include "binding/box_formats.h"

namespace detops {

BoxFormat format_named(const Checks& check, std::string_view fmt) {
  return check.option<BoxFormat>("fmt", fmt,
                                 {{"xyxy", BoxFormat::kCorners},
                                  {"xywh", BoxFormat::kCornerAndSize},
                                  {"cxcywh", BoxFormat::kCentreAndSize},
                                  {"cxcywhr", BoxFormat::kRotated},
                                  {"xywhr", BoxFormat::kRotatedFromCorner},
                                  {"xyxyxyxy", BoxFormat::kQuad},
                                  {"xyzxyz", BoxFormat::kCuboid}});
}

Metric metric_named(const Checks& check, std::string_view name, BoxFormat format) {
  if (format == BoxFormat::kMask) {
    return check.option<Metric>(
        "metric", name, {{"iou", Metric::kIou}, {"iof", Metric::kIof}, {"ios", Metric::kIos}});
  }
  const auto metric = check.option<Metric>("metric", name,
                                           {{"iou", Metric::kIou},
                                            {"iof", Metric::kIof},
                                            {"ios", Metric::kIos},
                                            {"giou", Metric::kGiou},
                                            {"diou", Metric::kDiou},
                                            {"ciou", Metric::kCiou}});
  check.expect(is_axis_aligned(format) || !has_penalty(metric),
               "metric to be 'iou', 'iof' or 'ios' for rotated boxes and quadrilaterals, got '",
               name, "'");
  check.expect(is_upright(format) || metric != Metric::kCiou,
               "a metric other than 'ciou' for 3-D boxes, which have no one aspect ratio");
  return metric;
}

at::Tensor as_boxes(const at::Tensor& boxes, BoxFormat format, at::ScalarType type) {
  return boxes.to(is_axis_aligned(format) ? type : at::kDouble).contiguous();
}

}  // namespace detops
