#include "cuda/taps.cuh"
#include "ops/ps_roi/ps_roi.h"

namespace detops {

template <>
void PsForward::run<Target::kCuda>(Context& context) const {
  with_boxes(rois, [&]<class Real>(Real, const auto& boxes) {
    cuda::pool_taps<Real>(input, boxes, output, context);
  });
}

template <>
void PsBackward::run<Target::kCuda>(Context& context) const {
  with_boxes(rois, [&]<class Real>(Real, const auto& boxes) {
    cuda::gather_taps<Real>(grad_output, boxes, grad_input, context);
  });
}

}  // namespace detops
