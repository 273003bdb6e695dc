// torchvision's NMS, RoIAlign and deformable convolution. See Note [Overrides].
#include <ATen/ops/zeros_like.h>

#include <cmath>

#include "overrides/override.h"

namespace detops {
namespace {

constexpr Refusal kNotFinite = "for values that are not finite";

// Gives a result the standard contiguous strides. contiguous() would keep the stride of an axis of
// size 1, from which the next operator might infer channels_last.
at::Tensor with_plain_strides(const c10::IValue& result) {
  return result.toTensor().reshape(-1).view(result.toTensor().sizes());
}

Refusal serve_nms(StockCall& call) {
  if (!call.has_one_wide_dtype({0, 1})) return kOtherDtypes;
  const at::Tensor &boxes = call.tensor(0), &scores = call.tensor(1);
  double threshold = call[2].toDouble();
  // With a negative threshold, an infinite box suppresses others in torchvision, but not in ours.
  if (boxes.dim() != 2 || threshold < 0) return kOtherArguments;
  if (boxes.is_cuda()) threshold = static_cast<float>(threshold);  // as their CUDA kernel takes it
  static const OurOperator ours("detops::nms");
  return call.give(ours(boxes, scores, threshold, std::nullopt)[0]);
}

// Their CPU kernel reads an image's first pixel, with a weight of 0, for each sample off the map.
// If that pixel is not finite, it spoils those bins, where we give 0.
template <class T>
bool has_finite_first_pixels(const at::Tensor& maps, const at::Tensor& rois) {
  const auto rows = rois.accessor<const T, 2>();
  const auto planes = maps.accessor<const T, 4>();
  std::vector<bool> seen(maps.size(0));
  bool are_finite = true;
  for (int64_t row = 0; row < rows.size(0); ++row) {
    const T index = rows[row][0];
    if (!(index > -1 && index < planes.size(0))) {
      throw UnsafeForStock(c10::str("detops::roi_align: expected the batch index in row ", row,
                                    " of boxes to be below the batch size ", planes.size(0),
                                    " and not negative, got ", index));
    }
    const auto image = static_cast<int64_t>(index);
    if (seen[image]) continue;
    seen[image] = true;
    for (int64_t channel = 0; channel < planes.size(1); ++channel) {
      are_finite &= std::isfinite(planes[image][channel][0][0]);
    }
  }
  return are_finite;
}

// torchvision truncates a batch index, and we refuse a fraction. On the CPU that passes the call
// on, but on a GPU it would be an assertion that ends the process's use of the device.
at::Tensor with_whole_indices(const at::Tensor& rois) {
  if (rois.is_cpu()) return rois;
  at::Tensor whole = rois.clone();
  whole.select(1, 0).trunc_();
  return whole;
}

// Measured on two Zen 5 cores. We have a fixed cost for each box, and in backward for each image,
// which only enough samples repay.
bool roi_align_pays(const at::Tensor& rois, int64_t channels, int64_t height, int64_t width,
                    int64_t sampling_ratio, int64_t images) {
  const double per_axis = sampling_ratio > 0 ? sampling_ratio : 2;
  const double samples = per_axis * per_axis * height * width;
  if (sampling_ratio == 1 && channels < 64) return false;
  return samples >= 32 && samples * channels >= 256 &&
         samples * channels * rois.size(0) >= 3000 + 256.0 * images;
}

Refusal serve_roi_align(StockCall& call) {
  if (!call.has_one_wide_dtype({0, 1})) return kOtherDtypes;
  const at::Tensor &maps = call.tensor(0), &rois = call.tensor(1);
  if (maps.dim() != 4 || maps.numel() == 0 || rois.dim() != 2 || rois.size(1) != 5) {
    return kOtherArguments;
  }
  if (!roi_align_pays(rois, maps.size(1), call.integer(3), call.integer(4), call.integer(5), 0)) {
    return kNoFaster;
  }
  if (maps.is_cpu()) {
    const auto is_sound = maps.scalar_type() == at::kFloat ? has_finite_first_pixels<float>
                                                           : has_finite_first_pixels<double>;
    if (!is_sound(maps, rois)) return kNotFinite;
  }
  static const OurOperator ours("detops::roi_align");
  const auto pooled =
      ours(maps, with_whole_indices(rois), call[2], call[3], call[4], call[5], call[6], "avg");
  // Where a sample gives an infinite pixel no weight, they have NaN, and we may have infinity.
  if (maps.is_cpu() && !std::isfinite(pooled[0].toTensor().sum().item<double>())) return kNotFinite;
  return call.give(with_plain_strides(pooled[0]));
}

Refusal serve_roi_align_backward(StockCall& call) {
  if (!call.has_one_wide_dtype({0, 1})) return kOtherDtypes;
  const at::Tensor &grad = call.tensor(0), &rois = call.tensor(1);
  if (rois.dim() != 2 || grad.dim() != 4 ||
      grad.sizes().slice(2) != Pair{call.integer(3), call.integer(4)}) {
    return kOtherArguments;
  }
  const std::array size{call.integer(5), call.integer(6), call.integer(7), call.integer(8)};
  if (!roi_align_pays(rois, size[1], grad.size(2), grad.size(3), call.integer(9), size[0])) {
    return kNoFaster;
  }
  static const OurOperator ours("detops::_roi_align_backward");
  return call.give(
      ours(grad, with_whole_indices(rois), size, false, call[2], call[9], call[10], false)[0]);
}

// The arguments that their deformable convolution shares with its backward, from `first` on.
struct StockDeformConv {
  StockDeformConv(const StockCall& call, size_t first)
      : input(call.tensor(first)),
        weight(call.tensor(first + 1)),
        offset(call.tensor(first + 2)),
        given_mask(call.tensor(first + 3)),
        bias(call.tensor(first + 4)),
        stride{call.integer(first + 5), call.integer(first + 6)},
        padding{call.integer(first + 7), call.integer(first + 8)},
        dilation{call.integer(first + 9), call.integer(first + 10)},
        groups(call.integer(first + 11)),
        offset_groups(call.integer(first + 12)) {
    if (call[first + 13].toBool()) mask = given_mask;
    has_wide_dtype =
        call.has_one_wide_dtype({0, first, first + 1, first + 2, first + 3, first + 4});
  }

  Refusal refusal() const {
    if (!has_wide_dtype) return kOtherDtypes;
    if (input.dim() != 4 || weight.dim() != 4 || offset.dim() != 4 || input.numel() == 0 ||
        bias.sizes() != weight.sizes().slice(0, 1)) {
      return kOtherArguments;
    }
    // We read both numbers of groups from the shapes.
    const int64_t taps = weight.size(2) * weight.size(3);
    if (groups * weight.size(1) != input.size(1) || 2 * taps * offset_groups != offset.size(1)) {
      return kOtherArguments;
    }
    // We reorder the weights, which needs some pixels to repay it, and fill vectors with the
    // channels that share an offset.
    const int64_t pixels = offset.size(0) * offset.size(2) * offset.size(3);
    const bool pays =
        weight.size(0) <= 8 * groups * pixels && taps * input.size(1) >= 4 * offset_groups;
    return pays ? kServed : kNoFaster;
  }

  const at::Tensor &input, &weight, &offset, &given_mask, &bias;
  std::optional<at::Tensor> mask;
  Pair stride, padding, dilation;
  int64_t groups, offset_groups;
  bool has_wide_dtype;
};

Refusal serve_deform_conv(StockCall& call) {
  const StockDeformConv conv(call, 0);
  if (const Refusal refusal = conv.refusal()) return refusal;
  static const OurOperator ours("detops::deform_conv2d");
  const auto output = ours(conv.input, conv.offset, conv.weight, conv.bias, conv.stride,
                           conv.padding, conv.dilation, conv.mask, false);
  return call.give(with_plain_strides(output[0]));
}

Refusal serve_deform_conv_backward(StockCall& call) {
  const StockDeformConv conv(call, 1);
  if (const Refusal refusal = conv.refusal()) return refusal;
  const at::Tensor& grad = call.tensor(0);
  static const OurOperator ours("detops::_deform_conv2d_backward");
  const auto found = ours(grad, conv.input, conv.offset, conv.weight, conv.stride, conv.padding,
                          conv.dilation, conv.mask, true, true, true);
  const auto dense = [&](size_t i) { return with_plain_strides(found[i]); };
  return call.give(dense(0), dense(2), dense(1),
                   conv.mask ? dense(3) : at::zeros_like(conv.given_mask), grad.sum({0, 2, 3}));
}

[[maybe_unused]] const bool kTorchvisionOverrides = declare_overrides(
    "torchvision",
    {{"nms", "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
      serve_nms, true},
     {"roi_align",
      "torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, "
      "SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
      serve_roi_align, true},
     {"roi_align",
      "torchvision::_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, "
      "SymInt pooled_height, SymInt pooled_width, SymInt batch_size, SymInt channels, "
      "SymInt height, SymInt width, int sampling_ratio, bool aligned) -> Tensor",
      serve_roi_align_backward, true},
     {"deform_conv2d",
      "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, "
      "Tensor bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, "
      "SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask) "
      "-> Tensor",
      serve_deform_conv, true},
     {"deform_conv2d",
      "torchvision::_deform_conv2d_backward(Tensor grad, Tensor input, Tensor weight, "
      "Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, "
      "SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, "
      "bool use_mask) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
      serve_deform_conv_backward, true}});

}  // namespace
}  // namespace detops
