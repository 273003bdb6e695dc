#include "cuda/taps.cuh"
#include "ops/ps_roi/ps_roi.h"

namespace detops {

template <>
void PsForward::run<Target::kCuda>(Context& context) const {
  with_boxes(rois, [&]<class Coord>(Coord, const auto& boxes) {
    cuda::pool_taps<Coord>(input, boxes, output, context);
  });
}

template <>
void PsBackward::run<Target::kCuda>(Context& context) const {
  with_boxes(rois, [&]<class Coord>(Coord, const auto& boxes) {
    cuda::pool_taps_backward<Coord>(grad_output, boxes, grad_input, context);
  });
}

}  // namespace detops
