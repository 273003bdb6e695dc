#include "binding/box_formats.h"

#include <ATen/ops/cat.h>

namespace detops {
namespace {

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

}  // namespace

BoxConversion conversion_from(const Checks& check, std::string_view fmt) {
  return check.option<BoxConversion>("fmt", fmt,
                                     {{"xyxy", {4, unchanged}},
                                      {"xywh", {4, from_xywh}},
                                      {"cxcywh", {4, from_cxcywh}},
                                      {"cxcywhr", {5, unchanged}},
                                      {"xywhr", {5, from_xywhr}},
                                      {"xyxyxyxy", {8, from_xyxyxyxy}}});
}

}  // namespace detops
