#include "cpu/separable.h"
#include "ops/crop_and_resize/crop_and_resize.h"

namespace detops {

template <>
void CropForward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, boxes.boxes.dtype, [&]<class Coord>(Coord) {
    pool_separable<Coord>(image, boxes, crops, extrapolation_value);
  });
}

template <>
void CropBackward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, boxes.boxes.dtype,
            [&]<class Coord>(Coord) { separable_backward<Coord>(grad_crops, boxes, grad_image); });
}

}  // namespace detops
