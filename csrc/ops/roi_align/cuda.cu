#include "cuda/pool_separable.cuh"
#include "cuda/spread_separable.cuh"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <>
void RoiAlignForward::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, boxes.rois.dtype, [&]<class Real>(Real) {
    cuda::pool_separable<Real>(input, boxes, output, 0, context);
  });
}

template <>
void RoiAlignBackward::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, boxes.rois.dtype, [&]<class Real>(Real) {
    cuda::spread_separable<Real>(grad_output, boxes, grad_input, context);
  });
}

}  // namespace detops
