#include "cuda/taps.cuh"
#include "ops/roi_align_rotated/roi_align_rotated.h"

namespace detops {

template <>
void RotatedForward::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, boxes.rois.dtype,
            [&]<class Real>(Real) { cuda::pool_taps<Real>(input, boxes, output, context); });
}

template <>
void RotatedBackward::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, boxes.rois.dtype, [&]<class Real>(Real) {
    cuda::gather_taps<Real>(grad_output, boxes, grad_input, context);
  });
}

}  // namespace detops
