#include <ATen/ops/_make_per_tensor_quantized_tensor.h>
#include <ATen/ops/from_blob.h>

#include "ops/roi_align/op_pooler.h"

namespace detops {
namespace {

void check_input(const Checks& check, const char* name, const at::Tensor& input) {
  check.maps(name, input, Elements::kNumbersOrBool);
  const at::ScalarType type = input.scalar_type();
  check.expect(input.is_floating_point() || type == at::kByte || type == at::kBool, name,
               " of dtype float32, float64, float16, bfloat16, uint8 or bool, got ", type);
}

void check_levels(const Checks& check, at::IntArrayRef sizes, size_t levels, size_t scales) {
  check.within("a number of feature maps", static_cast<int64_t>(levels), 1, kMaxLevels);
  check.expect(scales == levels && sizes.size() == 4 * levels,
               "one of spatial_scales for each of the ", levels, " feature maps, got ", scales);
  for (size_t i = 0; i < levels; ++i) {
    check.map_sizes("features", sizes.slice(4 * i, 4));
    check.expect(sizes.slice(4 * i, 2) == sizes.slice(0, 2),
                 "features of one batch size and channel count, got ", sizes.slice(0, 4), " and ",
                 sizes.slice(4 * i, 4));
  }
}

Convention convention_of(bool aligned, bool normalized = false) {
  return normalized ? Convention::kNormalized
         : aligned  ? Convention::kAligned
                    : Convention::kLegacy;
}

template <bool kArgmax>
at::Tensor roi_align(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                     int64_t height, int64_t width, int64_t sampling_ratio, bool aligned,
                     std::string_view mode) {
  const Checks check("roi_align", input);
  check_input(check, "input", input);
  const auto reduction = check.option<Reduction>("mode", mode,
                                                 {{"avg", Reduction::kMean},
                                                  {"max", Reduction::kLargestSample},
                                                  {"onnx_max", Reduction::kLargestTerm}});
  check.expect(!kArgmax || reduction != Reduction::kMean, "a mode that has an argmax, got 'avg'");
  if (reduction != Reduction::kMean) check.floating("input", input);
  check.output_size(height, width);
  const RoiAlignPooler pooler(check, rois, input.size(0), spatial_scale, sampling_ratio,
                              convention_of(aligned));
  return reduction == Reduction::kMean ? pooler.average(input, height, width)
                                       : pooler.maximum(input, height, width, reduction, kArgmax);
}

// Pooling is linear, so the codes are pooled as they are. A sample off the map is a real zero, so
// the zero point counts only for the share of each bin that is on it.
at::Tensor quantized_roi_align(const at::Tensor& input, const at::Tensor& rois,
                               double spatial_scale, int64_t height, int64_t width,
                               int64_t sampling_ratio, bool aligned, std::string_view mode) {
  const Checks check("roi_align", input);
  const at::ScalarType type = input.scalar_type();
  check.expect(input.is_quantized() && input.qscheme() == at::kPerTensorAffine &&
                   (type == at::kQUInt8 || type == at::kQInt8 || type == at::kQInt32),
               "input of quint8, qint8 or qint32 with one scale, where any argument is quantized");
  check.expect(mode == "avg", "the mode 'avg' for quantized input, got '", mode, "'");
  const at::Tensor boxes = rois.is_quantized() ? rois.dequantize() : rois;
  const auto pool = [&](const at::Tensor& maps) {
    return roi_align<false>(maps, boxes, spatial_scale, height, width, sampling_ratio, aligned,
                            mode);
  };
  const at::Tensor codes =
      at::from_blob(input.data_ptr(), input.sizes(), input.strides(), c10::toUnderlying(type));
  const at::ScalarType wide = input.element_size() == 1 ? at::kFloat : at::kDouble;
  const at::Tensor pooled = pool(codes.scalar_type() == at::kByte ? codes : codes.to(wide));
  const at::Tensor on_map =
      pool(pooled.new_ones({}).expand({input.size(0), 1, input.size(2), input.size(3)}));
  pooled.add_(on_map.neg_().add_(1), input.q_zero_point())
      .nan_to_num_(input.q_zero_point())
      .round_();
  if (type == at::kQInt32) pooled.clamp_(INT32_MIN, INT32_MAX);  // weights add up only nearly to 1
  return at::_make_per_tensor_quantized_tensor(pooled.to(codes.scalar_type()), input.q_scale(),
                                               input.q_zero_point());
}

at::Tensor roi_align_normalized(const at::Tensor& input, const at::Tensor& rois,
                                double spatial_scale, int64_t height, int64_t width,
                                int64_t sampling_ratio) {
  const Checks check("roi_align_normalized", input);
  check_input(check, "input", input);
  check.output_size(height, width);
  return RoiAlignPooler(check, rois, input.size(0), spatial_scale, sampling_ratio,
                        Convention::kNormalized)
      .average(input, height, width);
}

at::Tensor roi_align_backward(const at::Tensor& grad, const at::Tensor& rois,
                              at::IntArrayRef input_size, bool channels_last, double spatial_scale,
                              int64_t sampling_ratio, bool aligned, bool normalized) {
  const Checks check("_roi_align_backward", grad);
  check.map_sizes("input", input_size);
  return RoiAlignPooler(check, rois, input_size[0], spatial_scale, sampling_ratio,
                        convention_of(aligned, normalized))
      .backward(grad, input_size, int64_t{channels_last})[0];
}

at::Tensor multi_scale_roi_align(at::TensorList features, const at::Tensor& rois,
                                 at::ArrayRef<double> spatial_scales, int64_t height, int64_t width,
                                 int64_t sampling_ratio, bool aligned, double canonical_scale,
                                 int64_t canonical_level, const std::optional<at::Tensor>& levels) {
  const Checks check("multi_scale_roi_align", features.empty() ? rois : features.front());
  std::vector<int64_t> sizes;
  for (const at::Tensor& level : features) {
    check_input(check, "features", level);
    check.expect(level.dtype() == features.front().dtype(), "features of one dtype, got ",
                 features.front().scalar_type(), " and ", level.scalar_type());
    sizes.insert(sizes.end(), level.sizes().begin(), level.sizes().end());
  }
  check_levels(check, sizes, features.size(), spatial_scales.size());
  check.output_size(height, width);
  return RoiAlignPooler(check, rois, sizes[0], spatial_scales, sampling_ratio,
                        convention_of(aligned), {canonical_scale, canonical_level, levels})
      .average(features, height, width);
}

std::vector<at::Tensor> multi_scale_roi_align_backward(
    const at::Tensor& grad, const at::Tensor& rois, at::IntArrayRef sizes,
    at::IntArrayRef channels_last, at::ArrayRef<double> spatial_scales, int64_t sampling_ratio,
    bool aligned, double canonical_scale, int64_t canonical_level,
    const std::optional<at::Tensor>& levels) {
  const Checks check("_multi_scale_roi_align_backward", grad);
  check_levels(check, sizes, channels_last.size(), spatial_scales.size());
  return RoiAlignPooler(check, rois, sizes[0], spatial_scales, sampling_ratio,
                        convention_of(aligned), {canonical_scale, canonical_level, levels})
      .backward(grad, sizes, channels_last);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width, int sampling_ratio, bool aligned, str mode='avg') -> Tensor",
         TORCH_FN(roi_align<false>));
  m.impl("roi_align", c10::DispatchKey::QuantizedCPU, TORCH_FN(quantized_roi_align));
  define(m,
         "roi_align_normalized(Tensor input, Tensor rois, float spatial_scale, "
         "SymInt pooled_height, SymInt pooled_width, int sampling_ratio) -> Tensor",
         TORCH_FN(roi_align_normalized));
  define(m,
         "multi_scale_roi_align(Tensor[] features, Tensor rois, float[] spatial_scales, "
         "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned, "
         "float canonical_scale, int canonical_level, Tensor? levels=None) -> Tensor",
         TORCH_FN(multi_scale_roi_align));
  define_without_gradient(
      m,
      "_roi_align_winners(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
      "SymInt pooled_width, int sampling_ratio, bool aligned, str mode) -> Tensor",
      TORCH_FN(roi_align<true>));
  define(m,
         "_roi_align_backward(Tensor grad, Tensor rois, SymInt[] input_size, bool channels_last, "
         "float spatial_scale, int sampling_ratio, bool aligned, bool normalized) -> Tensor",
         TORCH_FN(roi_align_backward));
  define(m,
         "_multi_scale_roi_align_backward(Tensor grad, Tensor rois, SymInt[] sizes, "
         "int[] channels_last, float[] spatial_scales, int sampling_ratio, bool aligned, "
         "float canonical_scale, int canonical_level, Tensor? levels=None) -> Tensor[]",
         TORCH_FN(multi_scale_roi_align_backward));
}

}  // namespace detops
