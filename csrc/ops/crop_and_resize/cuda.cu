#include "cuda/separable.cuh"
#include "ops/crop_and_resize/crop_and_resize.h"

namespace detops {
namespace {

cuda::SeparablePooling pooling(const CropBoxes& boxes, const Pyramid& image, const Maps& crops,
                               Context& context) {
  return {boxes, boxes.boxes.dtype, image, crops, {.max_taps_per_bin = 2}, context};
}

}  // namespace

template <>
void CropForward::run<Target::kCuda>(Context& context) const {
  pooling(boxes, image, crops, context).forward(extrapolation_value);
}

template <>
void CropBackward::run<Target::kCuda>(Context& context) const {
  pooling(boxes, grad_image, grad_crops, context).backward();
}

}  // namespace detops
