#include "cuda/separable.cuh"
#include "ops/roi_align/roi_align.h"

namespace detops {
namespace {

cuda::SeparablePooling pooling(const RoiAlignBoxes& boxes, const Pyramid& maps, const Maps& pooled,
                               Context& context) {
  const cuda::SeparableOptions options{.max_taps_per_bin = int64_t{2} * boxes.sampling_ratio};
  return {boxes, boxes.rois.dtype, maps, pooled, options, context};
}

}  // namespace

template <>
void RoiAlignForward::run<Target::kCuda>(Context& context) const {
  pooling(boxes, input, output, context).forward();
}

template <>
void RoiAlignBackward::run<Target::kCuda>(Context& context) const {
  pooling(boxes, grad_input, grad_output, context).backward();
}

}  // namespace detops
