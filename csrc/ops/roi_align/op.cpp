#include "binding/binding.h"
#include "ops/roi_align/roi_align.h"

namespace detops {
namespace {

// The validated boxes of one call.
struct Rois {
  at::Tensor rows;
  RoiAlignBoxes boxes;

  Rois(const Checks& check, const at::Tensor& rois, int64_t batch, at::ArrayRef<double> scales,
       int64_t sampling_ratio, Convention convention) {
    check.shape("boxes", rois, {"K", 5});
    check.sampling_ratio(sampling_ratio);
    rows = as_geometry(rois);
    check.batch_indices(rows, batch, StrayIndex::kRefused);
    boxes = {array_of(rows), convention, static_cast<int>(greater<int64_t>(sampling_ratio, 0)), {}};
    for (size_t level = 0; level < scales.size(); ++level) {
      check.positive("spatial_scale", scales[level]);
      boxes.scale[level] = scales[level];
    }
  }
};

Convention convention_of(bool aligned) {
  return aligned ? Convention::kAligned : Convention::kLegacy;
}

at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                     int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio,
                     bool aligned, std::string_view mode) {
  const Checks check("roi_align", input);
  check.maps("input", input);
  check.floating("input", input);
  check.output_size(pooled_height, pooled_width);
  check.option<int>("mode", mode, {{"avg", 0}});
  const Rois placed(check, rois, input.size(0), spatial_scale, sampling_ratio,
                    convention_of(aligned));
  const at::Tensor output = allocate({rois.size(0), input.size(1), pooled_height, pooled_width},
                                     input.options(), format_of(input));
  if (output.numel() > 0) {
    run(check.device(), RoiAlignForward{pyramid_of(input), placed.boxes, maps_of(output)});
  }
  return output;
}

at::Tensor roi_align_backward(const at::Tensor& grad, const at::Tensor& rois,
                              at::IntArrayRef input_size, bool channels_last, double spatial_scale,
                              int64_t sampling_ratio, bool aligned) {
  const Checks check("_roi_align_backward", grad);
  check.map_sizes("input", input_size);
  const Rois placed(check, rois, input_size[0], spatial_scale, sampling_ratio,
                    convention_of(aligned));
  check.shape("grad", grad, {rois.size(0), input_size[1], "height", "width"});
  check.floating("grad", grad);
  check.output_size(grad.size(2), grad.size(3));
  const at::Tensor grad_input = allocate(input_size, grad.options(), format_if(channels_last));
  if (grad_input.numel() > 0) {
    const at::Tensor dense = as_dense(grad);
    run(check.device(), RoiAlignBackward{maps_of(dense), placed.boxes, pyramid_of(grad_input)});
  }
  return grad_input;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width, int sampling_ratio, bool aligned, str mode='avg') -> Tensor",
         TORCH_FN(roi_align));
  define(m,
         "_roi_align_backward(Tensor grad, Tensor rois, SymInt[] input_size, bool channels_last, "
         "float spatial_scale, int sampling_ratio, bool aligned) -> Tensor",
         TORCH_FN(roi_align_backward));
}

}  // namespace detops
