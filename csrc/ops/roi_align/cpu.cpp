#include "cpu/separable.h"
#include "ops/roi_align/roi_align.h"

namespace detops {

template <>
void RoiAlignForward::run<kTarget>(Context&) const {
  with_type(Reals{}, boxes.rois.dtype,
            [&]<class Real>(Real) { pool_separable<Real>(input, boxes, output, 0); });
}

template <>
void RoiAlignBackward::run<kTarget>(Context&) const {
  with_type(Reals{}, boxes.rois.dtype,
            [&]<class Real>(Real) { spread_separable<Real>(grad_output, boxes, grad_input); });
}

}  // namespace detops
