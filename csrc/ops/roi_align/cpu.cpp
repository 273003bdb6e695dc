#include "cpu/separable.h"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <>
void RoiAlignForward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, boxes.rois.dtype,
            [&]<class Coord>(Coord) { pool_separable<Coord>(input, boxes, output, 0); });
}

template <>
void RoiAlignBackward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, boxes.rois.dtype,
            [&]<class Coord>(Coord) { separable_backward<Coord>(grad_output, boxes, grad_input); });
}

}  // namespace detops
