#include "cpu/separable.h"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <>
void RoiAlignForward::run<kTarget>(Context&) const {
  pool_separable(input, boxes, boxes.rois.dtype, output, 0);
}

template <>
void RoiAlignBackward::run<kTarget>(Context&) const {
  separable_backward(grad_output, boxes, boxes.rois.dtype, grad_input);
}

}  // namespace detops
