#include <ATen/core/LegacyTypeDispatch.h>

#include <algorithm>

#include "binding/binding.h"
#include "ops/max_pool/max_pool.h"
#include "ops/max_pool/op_geometry.h"

namespace detops {
namespace {

// Dense tensors of rank 3 to 5, with their channels second or last in memory.
class Layout {
 public:
  explicit Layout(bool channels_last) : channels_last_(channels_last) {}

  at::Tensor dense(const at::Tensor& tensor) const {
    if (!channels_last_) return tensor.contiguous();
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1);
  }

  at::Tensor make(at::IntArrayRef sizes, const at::TensorOptions& options) const {
    if (!channels_last_) return allocate(sizes, options);
    std::vector<int64_t> moved = sizes.vec();
    std::rotate(moved.begin() + 1, moved.begin() + 2, moved.end());
    const at::AutoDispatchBelowADInplaceOrView untracked;  // see to_nhwc
    return allocate(moved, options).movedim(-1, 1);
  }

  Volume view(const at::Tensor& tensor) const {
    Volume volume{array_of(tensor), tensor.size(0), tensor.size(1), {1, 1, 1}, 0, 0, 0};
    std::ranges::copy(tensor.sizes().slice(2), volume.size + 5 - tensor.dim());
    volume.image_stride = volume.channels * volume.pixels();
    volume.channel_stride = channels_last_ ? 1 : volume.pixels();
    volume.pixel_stride = channels_last_ ? volume.channels : 1;
    return volume;
  }

 private:
  bool channels_last_;
};

Layout layout_of(const at::Tensor& tensor) {
  return Layout(tensor.dim() > 2 && format_of(tensor) == at::MemoryFormat::ChannelsLast);
}

at::Tensor max_pool(const at::Tensor& input, at::IntArrayRef kernel_shape,
                    at::OptionalIntArrayRef strides, at::OptionalIntArrayRef pads,
                    at::OptionalIntArrayRef dilations, std::string_view auto_pad, bool ceil_mode) {
  const Checks check("max_pool", input);
  check.tensor("input", input);
  const Geometry geometry(check, input.sizes(),
                          {kernel_shape, strides, pads, dilations, auto_pad, ceil_mode});
  const Layout layout = layout_of(input);
  const at::Tensor dense = layout.dense(input);
  const at::Tensor output = layout.make(geometry.output_size, input.options());
  if (output.numel() > 0) {
    run(check.device(), MaxPool{.input = layout.view(dense),
                                .count = 1,
                                .windows = {geometry.window},
                                .outputs = {layout.view(output)}});
  }
  return output;
}

std::tuple<at::Tensor, at::Tensor> search_windows(const Checks& check, const at::Tensor& input,
                                                  const Attributes& attributes, Layout layout,
                                                  Indexing indexing) {
  const Geometry geometry(check, input.sizes(), attributes);
  const at::Tensor dense = layout.dense(input);
  const at::Tensor output = layout.make(geometry.output_size, input.options());
  const at::Tensor indices = layout.make(geometry.output_size, input.options().dtype(at::kLong));
  if (output.numel() > 0) {
    run(check.device(), MaxPoolWithIndices{.input = layout.view(dense),
                                           .window = geometry.window,
                                           .indexing = indexing,
                                           .output = layout.view(output),
                                           .indices = indices.data_ptr<int64_t>()});
  }
  return {output, indices};
}

at::Tensor spread_to_maxima(const Checks& check, const at::Tensor& grad, const at::Tensor& indices,
                            at::IntArrayRef input_size, const Attributes& attributes, Layout layout,
                            Indexing indexing) {
  check.tensor("grad", grad);
  check.floating("grad", grad);
  check.tensor("indices", indices);
  const Geometry geometry(check, input_size, attributes);
  const at::IntArrayRef expected = geometry.output_size;
  check.expect(grad.sizes() == expected && indices.sizes() == expected,
               "grad and indices of shape ", expected, ", got ", grad.sizes(), " and ",
               indices.sizes());
  const at::Tensor dense = layout.dense(grad), argmax = layout.dense(indices.to(at::kLong));
  const at::Tensor grad_input = layout.make(input_size, grad.options());
  if (grad_input.numel() > 0) {
    run(check.device(), MaxPoolBackward{.grad_output = layout.view(dense),
                                        .indices = argmax.const_data_ptr<int64_t>(),
                                        .indexing = indexing,
                                        .window = geometry.window,
                                        .grad_input = layout.view(grad_input)});
  }
  return grad_input;
}

std::tuple<at::Tensor, at::Tensor> max_pool_with_indices(
    const at::Tensor& input, at::IntArrayRef kernel_shape, at::OptionalIntArrayRef strides,
    at::OptionalIntArrayRef pads, at::OptionalIntArrayRef dilations, std::string_view auto_pad,
    bool ceil_mode, int64_t storage_order) {
  const Checks check("max_pool_with_indices", input);
  check.tensor("input", input);
  check.within("storage_order", storage_order, 0, 1);
  return search_windows(check, input, {kernel_shape, strides, pads, dilations, auto_pad, ceil_mode},
                        layout_of(input), {.column_major = storage_order == 1});
}

at::Tensor max_pool_backward(const at::Tensor& grad, const at::Tensor& indices,
                             at::IntArrayRef input_size, bool channels_last,
                             at::IntArrayRef kernel_shape, at::OptionalIntArrayRef strides,
                             at::OptionalIntArrayRef pads, at::OptionalIntArrayRef dilations,
                             std::string_view auto_pad, bool ceil_mode) {
  return spread_to_maxima(Checks("_max_pool_backward", grad), grad, indices, input_size,
                          {kernel_shape, strides, pads, dilations, auto_pad, ceil_mode},
                          Layout(channels_last), {});
}

// The next two operators use torch's convention for indices, for the override of its pooling.
std::tuple<at::Tensor, at::Tensor> max_pool2d(const at::Tensor& input, bool channels_last,
                                              at::IntArrayRef kernel, at::IntArrayRef strides,
                                              at::IntArrayRef pads, at::IntArrayRef dilations,
                                              bool ceil_mode) {
  const Checks check("_max_pool2d", input);
  check.maps("input", input);
  check.expect(!uses_cuda_kernels(check.device()), "input on the CPU");
  return search_windows(check, input, {kernel, strides, pads, dilations, "NOTSET", ceil_mode},
                        Layout(channels_last), {.as_torch = true});
}

at::Tensor max_pool2d_backward(const at::Tensor& grad, const at::Tensor& indices,
                               at::IntArrayRef input_size, bool channels_last,
                               at::IntArrayRef kernel, at::IntArrayRef strides,
                               at::IntArrayRef pads, at::IntArrayRef dilations, bool ceil_mode) {
  const Checks check("_max_pool2d_backward", grad);
  check.expect(!uses_cuda_kernels(check.device()), "grad on the CPU");
  return spread_to_maxima(check, grad, indices, input_size,
                          {kernel, strides, pads, dilations, "NOTSET", ceil_mode},
                          Layout(channels_last), {.as_torch = true});
}

at::Tensor spatial_pyramid_pool(const at::Tensor& input, at::IntArrayRef kernel_sizes) {
  const Checks check("spatial_pyramid_pool", input);
  check.maps("input", input);
  const int count = static_cast<int>(kernel_sizes.size()) + 1;  // the input is a pool of size 1
  check.within("a number of kernel_sizes", count - 1, 0, MaxPool::kMaxWindows - 1);
  for (const int64_t kernel : kernel_sizes) {
    check.within("kernel_sizes", kernel, 1, kLargestAttribute);
    check.expect(kernel % 2 == 1, "odd kernel_sizes, which have a centre, got ", kernel_sizes);
  }
  const Layout layout = layout_of(input);
  const at::Tensor dense = layout.dense(input);
  const at::Tensor output = layout.make(
      {input.size(0), count * input.size(1), input.size(2), input.size(3)}, input.options());

  MaxPool task{.input = layout.view(dense), .count = count, .windows = {}, .outputs = {}};
  for (int i = 0; i < count; ++i) {
    const int64_t kernel = i == 0 ? 1 : kernel_sizes[i - 1];
    task.windows[i].axis[1] = task.windows[i].axis[2] = {.kernel = kernel, .pad = kernel / 2};
    task.outputs[i] = layout.view(output);
    task.outputs[i].channels = input.size(1);
    task.outputs[i].array = array_of(output.narrow(1, i * input.size(1), input.size(1)));
  }
  if (output.numel() > 0) run(check.device(), task);
  return output;
}

// Whether our kernels give the result of torch's max_pool2d for this input, and sooner.
bool beats_torch(const at::Tensor& input, at::IntArrayRef kernel, at::IntArrayRef strides,
                 at::IntArrayRef pads) {
  if (!input.is_cpu() || input.layout() != at::kStrided || input.is_nested() ||
      !dtype_of(input.scalar_type()) || (input.dim() != 3 && input.dim() != 4) ||
      kernel.size() != 2 || strides.size() != 2 || pads.size() < 2) {
    return false;
  }
  for (const int i : {0, 1}) {
    if (strides[i] < 1 || pads[i] > kernel[i] / 2) return false;  // torch has the error to raise
  }
  // Otherwise torch's result may have other strides than ours.
  const bool planar = input.stride(-1) == 1;
  if (!planar && !input.is_contiguous(at::MemoryFormat::ChannelsLast)) return false;

  // Measured on two Ice Lake cores. torch has lower fixed costs, above all in backward, and its
  // channels_last kernel is vectorised. Ours need a few windows in a row to fill a vector.
  const double taps = 1.0 * input.numel() * kernel[0] * kernel[1] / strides[0] / strides[1];
  const int64_t windows_in_row = input.size(-1) / strides[1];
  const bool has_fast_rival = !planar && input.size(1) >= 8;
  if (input.requires_grad()) return windows_in_row >= 16 && taps >= (has_fast_rival ? 8e6 : 2e5);
  return windows_in_row >= 3 && taps >= (has_fast_rival ? 2e5 : 3e4);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  m.def("_max_pool_beats_torch(Tensor input, int[] kernel, int[] strides, int[] pads) -> bool",
        beats_torch);
  define(m,
         "max_pool(Tensor input, int[] kernel_shape, int[]? strides=None, int[]? pads=None, "
         "int[]? dilations=None, str auto_pad='NOTSET', bool ceil_mode=False) -> Tensor",
         TORCH_FN(max_pool));
  define(m,
         "max_pool_with_indices(Tensor input, int[] kernel_shape, int[]? strides=None, "
         "int[]? pads=None, int[]? dilations=None, str auto_pad='NOTSET', bool ceil_mode=False, "
         "int storage_order=0) -> (Tensor values, Tensor indices)",
         TORCH_FN(max_pool_with_indices));
  define(m, "spatial_pyramid_pool(Tensor input, int[] kernel_sizes) -> Tensor",
         TORCH_FN(spatial_pyramid_pool));
  define(m,
         "_max_pool_backward(Tensor grad, Tensor indices, SymInt[] input_size, bool channels_last, "
         "int[] kernel_shape, int[]? strides, int[]? pads, int[]? dilations, str auto_pad, "
         "bool ceil_mode) -> Tensor",
         TORCH_FN(max_pool_backward));
  define_without_gradient(
      m,
      "_max_pool2d(Tensor input, bool channels_last, int[] kernel, int[] strides, int[] pads, "
      "int[] dilations, bool ceil_mode) -> (Tensor values, Tensor indices)",
      TORCH_FN(max_pool2d));
  define_without_gradient(
      m,
      "_max_pool2d_backward(Tensor grad, Tensor indices, int[] input_size, bool channels_last, "
      "int[] kernel, int[] strides, int[] pads, int[] dilations, bool ceil_mode) -> Tensor",
      TORCH_FN(max_pool2d_backward));
}

}  // namespace detops
