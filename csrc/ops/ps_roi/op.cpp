#include "binding/binding.h"
#include "ops/ps_roi/ps_roi.h"

namespace detops {
namespace {

int64_t pooled_channels(const Checks& check, int64_t channels, int64_t height, int64_t width) {
  check.output_size(height, width);
  check.expect(channels % (height * width) == 0, "input with a multiple of ", height, " x ", width,
               " channels, one set for each bin, got ", channels);
  return channels / (height * width);
}

// Without a sampling ratio, it is ps_roi_pool. The caller adds the boxes.
PsRois checked_options(const Checks& check, double spatial_scale,
                       std::optional<int64_t> sampling_ratio) {
  check.positive("spatial_scale", spatial_scale);
  return {.rois = {},
          .spatial_scale = spatial_scale,
          .sampled = sampling_ratio.has_value(),
          .sampling_ratio = check.sampling_ratio(sampling_ratio.value_or(0))};
}

at::Tensor pool(const Checks& check, const at::Tensor& input, const at::Tensor& rois,
                double spatial_scale, int64_t height, int64_t width,
                std::optional<int64_t> sampling_ratio) {
  check.maps("input", input);
  check.floating("input", input);
  const int64_t channels = pooled_channels(check, input.size(1), height, width);
  PsRois boxes = checked_options(check, spatial_scale, sampling_ratio);
  const at::Tensor rows = check.rois(rois, 5, input.size(0));
  boxes.rois = array_of(rows);
  const at::Tensor output =
      allocate({rows.size(0), channels, height, width}, input.options(), format_of(input));
  if (output.numel() > 0)
    run(check.device(),
        PsForward{.input = maps_of(input), .rois = boxes, .output = maps_of(output)});
  return output;
}

at::Tensor ps_roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                        int64_t height, int64_t width, int64_t sampling_ratio) {
  return pool({"ps_roi_align", input}, input, rois, spatial_scale, height, width, sampling_ratio);
}

at::Tensor ps_roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                       int64_t height, int64_t width) {
  return pool({"ps_roi_pool", input}, input, rois, spatial_scale, height, width, {});
}

at::Tensor ps_roi_backward(const at::Tensor& grad, const at::Tensor& rois,
                           at::IntArrayRef input_size, bool channels_last, double spatial_scale,
                           std::optional<int64_t> sampling_ratio) {
  const Checks check("_ps_roi_backward", grad);
  check.map_sizes("input", input_size);
  check.maps("grad", grad);
  PsRois boxes = checked_options(check, spatial_scale, sampling_ratio);
  const at::Tensor rows = check.rois(rois, 5, input_size[0]);
  check.pooled_gradient(grad, rows.size(0),
                        pooled_channels(check, input_size[1], grad.size(2), grad.size(3)));
  boxes.rois = array_of(rows);
  const at::Tensor grad_input = allocate(input_size, grad.options(), format_if(channels_last));
  if (grad_input.numel() > 0) {
    run(check.device(),
        PsBackward{.grad_output = maps_of(grad), .rois = boxes, .grad_input = maps_of(grad_input)});
  }
  return grad_input;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "ps_roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width, int sampling_ratio) -> Tensor",
         TORCH_FN(ps_roi_align));
  define(m,
         "ps_roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width) -> Tensor",
         TORCH_FN(ps_roi_pool));
  define(m,
         "_ps_roi_backward(Tensor grad, Tensor rois, SymInt[] input_size, bool channels_last, "
         "float spatial_scale, int? sampling_ratio) -> Tensor",
         TORCH_FN(ps_roi_backward));
}

}  // namespace detops
