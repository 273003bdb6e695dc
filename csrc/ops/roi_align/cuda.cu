#include "cuda/separable.cuh"
#include "cuda/separable_backward.cuh"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <>
void RoiAlignForward::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, boxes.rois.dtype, [&]<class Coord>(Coord) {
    cuda::pool_separable<Coord>(input, boxes, output, 0, context);
  });
}

template <>
void RoiAlignBackward::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, boxes.rois.dtype, [&]<class Coord>(Coord) {
    cuda::separable_backward<Coord>(grad_output, boxes, grad_input, context);
  });
}

}  // namespace detops
