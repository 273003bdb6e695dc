#include "cuda/separable.cuh"
#include "cuda/separable_backward.cuh"
#include "ops/crop_and_resize/crop_and_resize.h"

namespace detops {

template <>
void CropForward::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, boxes.boxes.dtype, [&]<class Coord>(Coord) {
    cuda::pool_separable<Coord>(image, boxes, crops, extrapolation_value, context);
  });
}

template <>
void CropBackward::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, boxes.boxes.dtype, [&]<class Coord>(Coord) {
    cuda::separable_backward<Coord>(grad_crops, boxes, grad_image, context);
  });
}

}  // namespace detops
