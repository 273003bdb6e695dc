#include "cuda/taps.cuh"
#include "ops/roi_align_rotated/roi_align_rotated.h"

namespace detops {

template <>
void RotatedForward::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, boxes.rois.dtype,
            [&]<class Coord>(Coord) { cuda::pool_taps<Coord>(input, boxes, output, context); });
}

template <>
void RotatedBackward::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, boxes.rois.dtype, [&]<class Coord>(Coord) {
    cuda::pool_taps_backward<Coord>(grad_output, boxes, grad_input, context);
  });
}

}  // namespace detops
