#include <ATen/Context.h>

#include "binding/binding.h"
#include "binding/channels.h"
#include "binding/layout.h"
#include "ops/deform_conv/deform_conv.h"
#include "ops/deform_conv/op_product.h"

namespace detops {
namespace {

constexpr auto kLast = at::MemoryFormat::ChannelsLast;

// The validated inputs of one call, as kernels take them.
class DeformConvCall {
 public:
  DeformConvCall(const Checks& check, const at::Tensor& input, const at::Tensor& offset,
                 const at::Tensor& weight, at::IntArrayRef stride, at::IntArrayRef padding,
                 at::IntArrayRef dilation, const std::optional<at::Tensor>& mask)
      : device_(check.device()) {
    check.maps("input", input);
    check.floating("input", input);
    check.within("a number of pixels", input.size(2) * input.size(3), 0, kMaxSampledPixels);
    check.within("a number of channels", input.size(1), 1, kMaxSampledChannels / kChannelStep);
    check.shape("weight", weight, {"out_channels", "in_channels / groups", "height", "width"});
    check.expect(weight.dtype() == input.dtype(), "weight of the input's dtype ",
                 input.scalar_type(), ", got ", weight.scalar_type());
    const int64_t batch = input.size(0), channels = input.size(1);
    groups_ = channels / max_of<int64_t>(weight.size(1), 1);
    check.expect(groups_ * weight.size(1) == channels && weight.size(0) % groups_ == 0,
                 "weight in whole groups for the ", channels, " channels of input, got ",
                 weight.sizes());
    for (const auto& [name, pair] :
         {std::pair{"stride", stride}, {"padding", padding}, {"dilation", dilation}}) {
      check.expect(pair.size() == 2, name, " of two numbers, got ", pair);
    }
    const auto axis = [&](int i, ConvAxis& to) {
      check.within("a kernel size", weight.size(2 + i), 1, 1 << 12);
      check.within("stride", stride[i], 1, kMaxSide);
      check.within("padding", padding[i], 0, kMaxSide);
      check.within("dilation", dilation[i], 1, kMaxSide);
      to = {int(weight.size(2 + i)), int(stride[i]), int(padding[i]), int(dilation[i])};
      const int64_t padded = input.size(2 + i) + 2 * padding[i];
      const int64_t extent = dilation[i] * (to.kernel - 1) + 1;
      check.expect(extent <= padded, "a kernel that fits the padded input, of side ", padded,
                   ", got one that spans ", extent);
      return (padded - extent) / stride[i] + 1;
    };
    height = axis(0, tile_.y);
    width = axis(1, tile_.x);

    const int taps = tile_.taps();
    check.shape("offset", offset, {batch, "2 x taps x offset groups", height, width});
    check.floating("offset", offset);
    const int64_t offset_groups = offset.size(1) / (2 * taps);
    check.expect(
        offset_groups > 0 && offset.size(1) % (2 * taps) == 0 && channels % offset_groups == 0,
        "offset with 2 x ", taps, " channels for each of some groups that divide the ", channels,
        " channels of input, got ", offset.size(1));
    check.expect(taps * offset_groups <= INT32_MAX, "fewer than 2^31 samples per pixel");
    if (mask) {
      check.shape("mask", *mask, {batch, offset_groups * taps, height, width});
      check.floating("mask", *mask);
    }

    // Geometry is never narrowed, so float64 anywhere makes everything float64.
    acc = c10::promoteTypes(acc_type(input), acc_type(offset, mask.value_or(offset)));
    type = acc == at::kDouble ? acc : input.scalar_type();
    // Most CPUs have no fast product in half precision, so they use float32's.
    const bool has_fast_halves =
        uses_cuda_kernels(device_) || (type == at::kBFloat16 && cpu_target() == Target::kAvx512);
    if (!has_fast_halves) type = acc;
    group_channels_ = channels / offset_groups;
    input_ = with_padded_channels(
        to_nhwc(in_format(input, type, kLast)).unflatten(3, {offset_groups, group_channels_}));
    offset_ = offset.to(acc).contiguous();
    if (mask) mask_ = mask->to(acc).contiguous();
    pixels = batch * height * width;
    // The sampled columns have their channels innermost, and planar weights their taps. The product
    // needs one order, so we reorder whichever of the two is smaller.
    reorders_columns_ =
        !uses_cuda_kernels(device_) && weight.is_contiguous() && pixels * groups_ < weight.size(0);
    filters = (reorders_columns_ ? weight.to(type) : to_nhwc(weight.to(type)))
                  .contiguous()
                  .view({groups_, weight.size(0) / groups_, taps * weight.size(1)});

    tile_.input = array_of(input_);
    tile_.height = static_cast<int>(input.size(2));
    tile_.width = static_cast<int>(input.size(3));
    tile_.groups = static_cast<int>(offset_groups);
    tile_.channels = static_cast<int>(input_.size(4));
    tile_.offset = maps_of(offset_);
    if (mask) tile_.mask = maps_of(mask_);
  }

  // Calls body(first pixel, columns) for tiles of bounded size. The columns are not yet written.
  template <class Body>
  void for_each_tile(Body body) const {
    if (pixels == 0 || filters.numel() == 0) return;
    const int64_t budget = uses_cuda_kernels(device_) ? 256 << 20 : 16 << 20;
    const int64_t widest = max_of(tile_.column_stride(), filters.size(0) * filters.size(1));
    const int64_t most = max_of<int64_t>(budget / (widest * input_.element_size()), 1);
    const int64_t length = ceil_div(pixels, ceil_div(pixels, most));
    const at::Tensor columns =
        allocate({length, tile_.taps(), tile_.groups, tile_.channels}, input_.options());
    for (int64_t first = 0; first < pixels; first += length) {
      body(first, columns.narrow(0, 0, min_of(length, pixels - first)));
    }
  }

  void sample(int64_t first, const at::Tensor& columns) const {
    run(device_, SampleColumns{tile(first, columns)});
  }

  ConvTile tile(int64_t first, const at::Tensor& columns) const {
    ConvTile tile = tile_;
    tile.first = first;
    tile.count = columns.size(0);
    tile.columns = array_of(columns);
    return tile;
  }

  // From the kernels' columns to the product's, and back. With one group and no padding, a view.
  at::Tensor by_group(const at::Tensor& columns) const {
    const int64_t count = columns.size(0), taps = tile_.taps();
    const at::Tensor grouped =
        columns.narrow(3, 0, group_channels_).reshape({count, taps, groups_, -1}).transpose(1, 2);
    return (reorders_columns_ ? grouped.transpose(2, 3) : grouped).reshape({count, groups_, -1});
  }

  at::Tensor by_tap(const at::Tensor& columns) const {
    const int64_t count = columns.size(0), taps = tile_.taps();
    const at::Tensor grouped = reorders_columns_
                                   ? columns.reshape({count, groups_, -1, taps}).transpose(2, 3)
                                   : columns.reshape({count, groups_, taps, -1});
    return with_padded_channels(grouped.transpose(1, 2).reshape({count, taps, tile_.groups, -1}));
  }

  // From the shape of `filters` to these sizes of a weight.
  at::Tensor as_weight(const at::Tensor& values, at::IntArrayRef sizes) const {
    return reorders_columns_ ? values.view(sizes)
                             : to_nchw(values.view({sizes[0], sizes[2], sizes[3], sizes[1]}));
  }

  at::Tensor new_grad_input() const {
    return allocate(input_.sizes(), input_.options().dtype(acc)).zero_();
  }

  // [N, C, H, W], from what new_grad_input gave.
  at::Tensor as_maps(const at::Tensor& grad_input) const {
    return to_nchw(without_padding(grad_input, group_channels_, acc).flatten(3));
  }

  int64_t height, width, pixels;  // of the output
  at::ScalarType type, acc;
  at::Tensor filters;

 private:
  at::Device device_;
  int64_t groups_, group_channels_;
  bool reorders_columns_;
  at::Tensor input_, offset_, mask_;
  ConvTile tile_{};
};

at::Tensor in_format_of(const at::Tensor& like, const at::Tensor& maps) {
  return in_format(maps, like.scalar_type(), format_of(like));
}

// The last argument is for the autocast kernel, which is in Python.
at::Tensor deform_conv2d(const at::Tensor& input, const at::Tensor& offset,
                         const at::Tensor& weight, const std::optional<at::Tensor>& bias,
                         at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                         const std::optional<at::Tensor>& mask, bool) {
  const Checks check("deform_conv2d", input);
  const DeformConvCall call(check, input, offset, weight, stride, padding, dilation, mask);
  if (bias) {
    check.shape("bias", *bias, {weight.size(0)});
    check.expect(bias->dtype() == input.dtype(), "bias of the input's dtype ", input.scalar_type(),
                 ", got ", bias->scalar_type());
  }
  const at::Tensor output = allocate({input.size(0), weight.size(0), call.height, call.width},
                                     input.options().dtype(call.type), kLast);
  const at::Tensor rows =
      to_nhwc(output).view({call.pixels, call.filters.size(0), call.filters.size(1)});
  const GroupedProduct product(call.filters);
  call.for_each_tile([&](int64_t first, const at::Tensor& columns) {
    call.sample(first, columns);
    at::Tensor result = product.forward(call.by_group(columns));
    if (bias) result.add_(bias->reshape(result.sizes().slice(1)));
    rows.narrow(0, first, columns.size(0)).copy_(result);
  });
  return in_format_of(input, output);
}

// Returns the gradients of input, offset, weight and mask. Each that is not wanted has no elements.
// `wants_offset` covers the mask too.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> deform_conv2d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& offset,
    const at::Tensor& weight, at::IntArrayRef stride, at::IntArrayRef padding,
    at::IntArrayRef dilation, const std::optional<at::Tensor>& mask, bool wants_input,
    bool wants_offset, bool wants_weight) {
  const Checks check("_deform_conv2d_backward", input);
  const DeformConvCall call(check, input, offset, weight, stride, padding, dilation, mask);
  check.shape("grad", grad, {input.size(0), weight.size(0), call.height, call.width});
  check.floating("grad", grad);
  const at::Tensor rows = to_nhwc(in_format(grad, call.type, kLast))
                              .contiguous()
                              .view({call.pixels, call.filters.size(0), call.filters.size(1)});
  const auto zeros = [&](at::IntArrayRef sizes) {
    return allocate(sizes, input.options().dtype(call.acc)).zero_();
  };
  at::Tensor grad_input, grad_offset, grad_mask, grad_filters;
  if (wants_input) grad_input = call.new_grad_input();
  if (wants_offset) grad_offset = zeros(offset.sizes());
  if (wants_offset && mask) grad_mask = zeros(mask->sizes());
  if (wants_weight) grad_filters = zeros(call.filters.sizes());

  const auto if_wanted = [](const at::Tensor& t) { return t.defined() ? array_of(t) : Array{}; };
  const GroupedProduct product(call.filters);
  call.for_each_tile([&](int64_t first, const at::Tensor& columns) {
    const at::Tensor incoming = rows.narrow(0, first, columns.size(0));
    if (wants_weight) {
      call.sample(first, columns);
      grad_filters.add_(product.grad_filters(incoming, call.by_group(columns)));
    }
    if (!wants_input && !wants_offset) return;
    const at::Tensor grad_columns = call.by_tap(product.grad_columns(incoming));
    run(check.device(),
        SampleColumnsBackward{.tile = call.tile(first, grad_columns),
                              .grad_input = if_wanted(grad_input),
                              .grad_offset = if_wanted(grad_offset),
                              .grad_mask = if_wanted(grad_mask),
                              .deterministic = at::globalContext().deterministicAlgorithms()});
  });

  const auto none = [&] { return input.new_empty({0}); };
  return {
      wants_input ? in_format_of(input, call.as_maps(grad_input)) : none(),
      wants_offset ? grad_offset.to(offset.dtype()) : none(),
      wants_weight ? in_format_of(weight, call.as_weight(grad_filters, weight.sizes())) : none(),
      grad_mask.defined() ? grad_mask.to(mask->dtype()) : none()};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "deform_conv2d(Tensor input, Tensor offset, Tensor weight, Tensor? bias, int[] stride, "
         "int[] padding, int[] dilation, Tensor? mask, bool autocasts=True) -> Tensor",
         TORCH_FN(deform_conv2d));
  define(m,
         "_deform_conv2d_backward(Tensor grad, Tensor input, Tensor offset, Tensor weight, "
         "int[] stride, int[] padding, int[] dilation, Tensor? mask, bool wants_input, "
         "bool wants_offset, bool wants_weight) -> (Tensor, Tensor, Tensor, Tensor)",
         TORCH_FN(deform_conv2d_backward));
}

}  // namespace detops
