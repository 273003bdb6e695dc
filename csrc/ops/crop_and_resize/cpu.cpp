#include "cpu/separable.h"
#include "ops/crop_and_resize/crop_and_resize.h"

namespace detops {

template <>
void CropForward::run<kTarget>(Context&) const {
  pool_separable(image, boxes, boxes.boxes.dtype, crops, extrapolation_value);
}

template <>
void CropBackward::run<kTarget>(Context&) const {
  separable_backward(grad_crops, boxes, boxes.boxes.dtype, grad_image);
}

}  // namespace detops
