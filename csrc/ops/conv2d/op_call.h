// One call of the convolution: its checks, its route, and torch's form of it.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/silu.h>

#include "binding/binding.h"
#include "binding/layout.h"
#include "ops/conv2d/op_cost.h"

namespace detops {

using OptionalTensor = std::optional<at::Tensor>;

// The arguments of one call.
struct ConvCall {
  const at::Tensor &input, &weight;
  const OptionalTensor& bias;
  at::IntArrayRef stride, padding, dilation;
  const OptionalTensor &scale, &residual;
  Activation activation;

  // Returns an undefined tensor where torch's convolution must run, or is faster. That includes bad
  // arguments, so that torch raises its own errors.
  at::Tensor by_our_kernels(std::optional<ConvRoute> forced = {}) const {
    std::optional<Conv2d> task = shape();
    if (!task) return {};
    const int passes =
        2 * scale.has_value() + residual.has_value() + (activation != Activation::kNone);
    const ConvRoute route = ConvCost(*task).of_forward(passes).choose(forced);
    if (route == ConvRoute::kTorch) return {};
    task->winograd = route == ConvRoute::kWinograd;

    const at::MemoryFormat format = output_format();
    const bool keeps_weight =
        task->channels_last && weight.is_contiguous(format) && !weight.is_contiguous();
    const at::Tensor maps = dense_in(input, format);
    const at::Tensor filters = keeps_weight ? weight : weight.contiguous();
    const at::Tensor added = residual ? dense_in(*residual, format) : at::Tensor();
    const at::Tensor factors = scale ? scale->contiguous() : at::Tensor();
    const at::Tensor shifts = bias ? bias->contiguous() : at::Tensor();
    const at::Tensor output = allocate(sizes_of(task->output), input.options(), format);
    const auto floats = [](const at::Tensor& t) {
      return t.defined() ? t.const_data_ptr<float>() : nullptr;
    };
    task->input.data = const_cast<float*>(floats(maps));
    task->output.data = output.data_ptr();
    task->weight = dense_view(weight.sizes(), keeps_weight);
    task->weight.data = const_cast<float*>(floats(filters));
    task->scale = floats(factors), task->bias = floats(shifts), task->residual = floats(added);
    run<false>(input.device(), *task);
    return output;
  }

  // The same in torch's operators, for every device, dtype and number of groups.
  at::Tensor by_torch(int64_t groups) const {
    // Autograd would forbid changing a result in place if it knew that the result is a view.
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const OptionalTensor added = scale ? std::nullopt : bias;
    at::Tensor output =
        groups == 1 && is_linear(shape())
            ? at::linear(input.flatten(1), weight.flatten(1), added).unsqueeze_(2).unsqueeze_(3)
            : at::conv2d(input, weight, added, stride, padding, dilation, groups);
    TORCH_CHECK(!residual || at::is_expandable_to(residual->sizes(), output.sizes()),
                "detops::conv2d: expected residual that broadcasts to the result's shape ",
                output.sizes(), ", got ", residual->sizes());
    if (scale) output.mul_(scale->view({-1, 1, 1}));
    if (scale && bias) output.add_(bias->view({-1, 1, 1}));
    if (residual) output.add_(*residual);
    if (activation == Activation::kRelu) output.relu_();
    if (activation == Activation::kSilu) at::silu_(output);
    return output;
  }

  static std::array<int64_t, 4> sizes_of(const Maps& maps) {
    return {maps.batch, maps.channels, maps.height, maps.width};
  }

  static Maps dense_view(at::IntArrayRef sizes, bool channels_last) {
    return Maps::dense(nullptr, kDType<float>, sizes[0], sizes[1], static_cast<int>(sizes[2]),
                       static_cast<int>(sizes[3]), channels_last);
  }

  static at::Tensor dense_in(const at::Tensor& maps, at::MemoryFormat format) {
    return maps.is_contiguous(format) ? maps : in_format(maps, at::kFloat, format);
  }

  // For a batch of single pixels, torch's matrix product is up to three times as fast.
  bool is_linear(const std::optional<Conv2d>& task) const {
    return task && task->is_pointwise() && task->input.area() == 1 &&
           output_format() == at::MemoryFormat::Contiguous;
  }

  // As torch chooses it.
  at::MemoryFormat output_format() const {
    const auto is_last = [](const at::Tensor& t) {
      return t.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
    };
    return format_if(is_last(input) || is_last(weight));
  }

  // The task without its memory, if the kernels take this call.
  std::optional<Conv2d> shape() const {
    const auto is_plain = [](const at::Tensor& t) {
      return t.is_cpu() && t.scalar_type() == at::kFloat && t.layout() == at::kStrided &&
             !t.is_nested();
    };
    const auto per_channel = [&](const OptionalTensor& t) {
      return !t || (is_plain(*t) && t->sizes() == weight.sizes().slice(0, 1));
    };
    if (!is_plain(input) || !is_plain(weight) || input.dim() != 4 || weight.dim() != 4 ||
        input.numel() == 0 || weight.numel() == 0 || input.size(1) != weight.size(1) ||
        !per_channel(bias) || !per_channel(scale)) {
      return {};
    }
    std::array<int64_t, 4> sizes{input.size(0), weight.size(0)};
    ConvAxis axes[2];
    for (const int i : {0, 1}) {
      // One number serves both axes. The limit keeps every position within an int.
      const auto option = [&](at::IntArrayRef given) {
        const int64_t value = given.size() == 1 ? given[0] : given.size() == 2 ? given[i] : -1;
        return value <= 1 << 12 ? static_cast<int>(max_of<int64_t>(value, -1)) : -1;
      };
      const ConvAxis axis{option(weight.size(2 + i)), option(stride), option(padding),
                          option(dilation)};
      const int64_t room =
          input.size(2 + i) + 2 * axis.padding - axis.dilation * (axis.kernel - 1) - 1;
      if (min_of(min_of(axis.kernel, axis.stride), axis.dilation) < 1 || axis.padding < 0 ||
          room < 0 || input.size(2 + i) > kMaxSide) {
        return {};
      }
      axes[i] = axis, sizes[2 + i] = room / axis.stride + 1;
    }
    if (residual && (!is_plain(*residual) || residual->sizes() != at::IntArrayRef(sizes)))
      return {};
    // Maps of one pixel have both layouts, and only channels_last can fill its vectors with them.
    const bool is_one_pixel = input.size(2) * input.size(3) * sizes[2] * sizes[3] == 1;
    const bool channels_last = output_format() == at::MemoryFormat::ChannelsLast || is_one_pixel;
    Conv2d task{};
    task.input = dense_view(input.sizes(), channels_last);
    task.output = dense_view(sizes, channels_last);
    task.weight = dense_view(weight.sizes(), false);
    task.channels_last = channels_last;
    task.y = axes[0], task.x = axes[1];
    task.activation = activation;
    return task;
  }
};

}  // namespace detops
