#include "cpu/separable.h"
#include "ops/crop_and_resize/crop_and_resize.h"

namespace detops {

template <>
void CropForward::run<kTarget>(Context&) const {
  with_type(Reals{}, boxes.boxes.dtype, [&]<class Real>(Real) {
    pool_separable<Real>(image, boxes, crops, extrapolation_value);
  });
}

template <>
void CropBackward::run<kTarget>(Context&) const {
  with_type(Reals{}, boxes.boxes.dtype,
            [&]<class Real>(Real) { spread_separable<Real>(grad_crops, boxes, grad_image); });
}

}  // namespace detops
