#include "binding/binding.h"
#include "ops/roi_align_rotated/roi_align_rotated.h"

namespace detops {
namespace {

at::Tensor roi_align_rotated(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                             int64_t height, int64_t width, int64_t sampling_ratio) {
  const Checks check("roi_align_rotated", input);
  check.maps("input", input);
  check.floating("input", input);
  check.positive("spatial_scale", spatial_scale);
  check.output_size(height, width);
  const int samples = check.sampling_ratio(sampling_ratio);
  const at::Tensor rows = check.rois(rois, 6, input.size(0));
  const RotatedRois boxes{
      .rois = array_of(rows), .spatial_scale = spatial_scale, .sampling_ratio = samples};
  const at::Tensor output =
      allocate({rows.size(0), input.size(1), height, width}, input.options(), format_of(input));
  if (output.numel() > 0) {
    run(check.device(),
        RotatedForward{.input = maps_of(input), .boxes = boxes, .output = maps_of(output)});
  }
  return output;
}

at::Tensor roi_align_rotated_backward(const at::Tensor& grad, const at::Tensor& rois,
                                      at::IntArrayRef input_size, bool channels_last,
                                      double spatial_scale, int64_t sampling_ratio) {
  const Checks check("_roi_align_rotated_backward", grad);
  check.map_sizes("input", input_size);
  check.positive("spatial_scale", spatial_scale);
  const int samples = check.sampling_ratio(sampling_ratio);
  const at::Tensor rows = check.rois(rois, 6, input_size[0]);
  check.pooled_gradient(grad, rows.size(0), input_size[1]);
  const RotatedRois boxes{
      .rois = array_of(rows), .spatial_scale = spatial_scale, .sampling_ratio = samples};
  const at::Tensor dense = as_dense(grad);
  const at::Tensor grad_input = allocate(input_size, grad.options(), format_if(channels_last));
  if (grad_input.numel() > 0) {
    run(check.device(),
        RotatedBackward{
            .grad_output = maps_of(dense), .boxes = boxes, .grad_input = maps_of(grad_input)});
  }
  return grad_input;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "roi_align_rotated(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width, int sampling_ratio) -> Tensor",
         TORCH_FN(roi_align_rotated));
  define(m,
         "_roi_align_rotated_backward(Tensor grad, Tensor rois, SymInt[] input_size, "
         "bool channels_last, float spatial_scale, int sampling_ratio) -> Tensor",
         TORCH_FN(roi_align_rotated_backward));
}

}  // namespace detops
