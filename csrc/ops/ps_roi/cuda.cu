#include "cuda/separable.cuh"
#include "ops/ps_roi/ps_roi.h"

namespace detops {
namespace {

cuda::SeparablePooling pooling(const PsRois& rois, const Maps& maps, const Maps& pooled,
                               Context& context) {
  const cuda::SeparableOptions options{.max_taps_per_bin = int64_t{2} * rois.sampling_ratio,
                                       .position_sensitive = true};
  const DType coord = rois.rois.dtype;
  const Pyramid pyramid = Pyramid::of(maps);
  if (rois.sampled) return {PsBoxes<SampledAxis>{rois}, coord, pyramid, pooled, options, context};
  return {PsBoxes<SnappedAxis>{rois}, coord, pyramid, pooled, options, context};
}

}  // namespace

template <>
void PsForward::run<Target::kCuda>(Context& context) const {
  pooling(rois, input, output, context).forward();
}

template <>
void PsBackward::run<Target::kCuda>(Context& context) const {
  pooling(rois, grad_input, grad_output, context).backward();
}

}  // namespace detops
