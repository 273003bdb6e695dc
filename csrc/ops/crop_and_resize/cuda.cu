#include "cuda/pool_separable.cuh"
#include "cuda/spread_separable.cuh"
#include "ops/crop_and_resize/crop_and_resize.h"

namespace detops {

template <>
void CropForward::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, boxes.boxes.dtype, [&]<class Real>(Real) {
    cuda::pool_separable<Real>(image, boxes, crops, extrapolation_value, context);
  });
}

template <>
void CropBackward::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, boxes.boxes.dtype, [&]<class Real>(Real) {
    cuda::spread_separable<Real>(grad_crops, boxes, grad_image, context);
  });
}

}  // namespace detops
