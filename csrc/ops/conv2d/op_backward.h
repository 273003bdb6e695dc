// The gradients of a convolution with one group. Each takes the route that is the cheapest for it.
//
// Note [Input gradient]
// It is a convolution of the output's gradient, with the weights transposed and flipped. Under a
// stride, the input pixels with one remainder meet only every stride-th tap. So each such *phase*
// of the input is a convolution of its own, with a smaller window and no multiplications by zero.
#pragma once

#include <ATen/ops/convolution_backward.h>
#include <c10/util/ScopeExit.h>

#include "ops/conv2d/op_call.h"

namespace detops {

// The gradients of input, weight and bias. Any may be undefined.
using ConvGradients = std::array<at::Tensor, 3>;

class ConvBackward {
 public:
  ConvBackward(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
               at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
               std::array<bool, 3> wanted)
      : grad_(grad),
        call_{input,    weight, none_,        stride,           padding,
              dilation, none_,  as_residual_, Activation::kNone},
        task_(call_.shape()),
        wanted_(wanted) {}

  // Leaves undefined each gradient that only torch can compute, or that torch computes faster.
  ConvGradients by_our_kernels(std::optional<ConvRoute> forced) const {
    if (!task_ || is_in_torch_) return {};
    const std::vector<Phase> phases = wanted_[0] ? phases_of_input() : std::vector<Phase>();
    const std::vector<Conv2d> tasks(phases.begin(), phases.end());
    const ConvCost cost(*task_);
    const ConvRoute to_input =
        phases.empty() ? ConvRoute::kTorch : cost.of_input_gradient(tasks).choose(forced);
    const ConvRoute to_weight =
        wanted_[1] ? cost.of_weight_gradient().choose(forced) : ConvRoute::kTorch;
    if (to_input == ConvRoute::kTorch && to_weight == ConvRoute::kTorch) return {};

    const at::Tensor grad = ConvCall::dense_in(grad_, call_.output_format());
    ConvGradients found;
    // We multiply by the padding's zeros and torch does not, which shows if a number is not finite.
    const auto is_finite = [&](const at::Tensor& t) {
      return task_->is_pointwise() || std::isfinite(t.sum().item<float>());
    };
    if (to_input != ConvRoute::kTorch && is_finite(call_.weight))
      found[0] = of_input(grad, phases, to_input);
    if (to_weight != ConvRoute::kTorch) {
      if (at::Tensor sums = of_weight(grad, to_weight); is_finite(sums)) found[1] = sums;
    }
    if (wanted_[2]) found[2] = of_bias(grad);
    return found;
  }

  // Computes the wanted gradients that are still undefined. Bad arguments get torch's own errors.
  void complete_by_torch(ConvGradients& found) const {
    std::array<bool, 3> missing;
    for (const int i : {0, 1, 2}) missing[i] = wanted_[i] && !found[i].defined();
    if (missing == std::array<bool, 3>{}) return;
    const ConvGradients rest =
        call_.is_linear(task_) ? by_products(missing) : by_convolution(missing);
    for (const int i : {0, 1, 2}) found[i] = missing[i] ? rest[i] : found[i];
  }

 private:
  // Its weights are a view of the layer's, and its output is dense.
  struct Phase : Conv2d {
    int top, left;  // its first pixel of the input
  };

  struct PhaseAxis {
    ConvAxis window;
    int size, last_tap;

    PhaseAxis(ConvAxis axis, int input_size, int first) {
      const int first_tap = (first + axis.padding) % axis.stride;
      const int taps = ceil_div(max_of(axis.kernel - first_tap, 0), axis.stride);
      window = {taps, 1, axis.dilation * (taps - 1) - (first + axis.padding) / axis.stride,
                axis.dilation};
      size = ceil_div(input_size - first, axis.stride);
      last_tap = first_tap + (taps - 1) * axis.stride;
    }
  };

  // The phases that meet any tap. The list is empty, which leaves the gradient to torch, if an axis
  // has both a stride and a dilation, or a stride above 4.
  std::vector<Phase> phases_of_input() const {
    const ConvAxis y = task_->y, x = task_->x;
    const auto fits = [](ConvAxis axis) {
      return axis.stride == 1 || (axis.dilation == 1 && axis.stride <= 4);
    };
    if (!fits(y) || !fits(x) || call_.weight.stride(0) > INT32_MAX) return {};
    const Maps input = task_->input, weight = maps_of(call_.weight);
    std::vector<Phase> phases;
    for (int top = 0; top < min_of(y.stride, input.height); ++top) {
      for (int left = 0; left < min_of(x.stride, input.width); ++left) {
        const PhaseAxis rows(y, input.height, top), columns(x, input.width, left);
        if (rows.window.kernel == 0 || columns.window.kernel == 0) continue;
        Phase& phase = phases.emplace_back(Phase{*task_, top, left});
        phase.input = task_->output, phase.y = rows.window, phase.x = columns.window;
        phase.output = ConvCall::dense_view({input.batch, input.channels, rows.size, columns.size},
                                            task_->channels_last);
        phase.weight = {.data = weight.at<float>(0, 0, rows.last_tap, columns.last_tap),
                        .dtype = weight.dtype,
                        .batch = weight.channels,
                        .channels = weight.batch,
                        .height = rows.window.kernel,
                        .width = columns.window.kernel,
                        .image_stride = weight.channel_stride,
                        .channel_stride = weight.image_stride,
                        .row_stride = -y.stride * weight.row_stride,
                        .pixel_stride = -x.stride * weight.pixel_stride};
      }
    }
    return phases;
  }

  at::Tensor new_like(const Maps& maps) const {
    return allocate(ConvCall::sizes_of(maps), grad_.options(), call_.output_format());
  }

  at::Tensor of_input(const at::Tensor& grad, std::span<const Phase> phases,
                      ConvRoute route) const {
    const int down = task_->y.stride, across = task_->x.stride;
    const at::Tensor result = new_like(task_->input);
    if (std::ssize(phases) < down * across) result.zero_();
    for (Phase phase : phases) {
      at::Tensor weights;
      if (!phase.channels_last || phase.taps() > 1) {
        const Maps view = phase.weight;
        weights = allocate({view.numel()}, grad.options());
        phase.weight = ConvCall::dense_view(ConvCall::sizes_of(view),
                                            phase.channels_last && view.image_stride == 1);
        phase.weight.data = weights.data_ptr();
        run<false>(grad.device(), GatherWeights{view, phase.weight});
      }
      const at::Tensor pixels = down * across == 1 ? result : new_like(phase.output);
      phase.input.data = const_cast<void*>(grad.const_data_ptr());
      phase.output.data = pixels.data_ptr();
      phase.winograd = route == ConvRoute::kWinograd;
      run<false, Conv2d>(grad.device(), phase);
      if (!pixels.is_same(result)) {
        result.slice(2, phase.top, {}, down).slice(3, phase.left, {}, across).copy_(pixels);
      }
    }
    return result;
  }

  at::Tensor of_weight(const at::Tensor& grad, ConvRoute route) const {
    const at::Tensor input = ConvCall::dense_in(call_.input, call_.output_format());
    // Maps of one pixel count as channels_last, whatever their format.
    const bool is_last = task_->channels_last && task_->taps() > 1;
    const at::Tensor result =
        allocate(call_.weight.sizes(), grad.options(),
                 is_last ? at::MemoryFormat::ChannelsLast : call_.output_format());
    Conv2d task = *task_;
    task.weight = ConvCall::dense_view(result.sizes(), task.channels_last);
    task.input.data = const_cast<void*>(input.const_data_ptr());
    task.output.data = const_cast<void*>(grad.const_data_ptr());
    task.weight.data = result.data_ptr();
    task.winograd = route == ConvRoute::kWinograd;
    run<false>(grad.device(), Conv2dWeightGradient{task});
    return result.contiguous(call_.output_format());
  }

  at::Tensor of_bias(const at::Tensor& grad) const {
    const at::Tensor result = allocate({grad.size(1)}, grad.options());
    Maps maps = task_->output;
    maps.data = const_cast<void*>(grad.const_data_ptr());
    run<false>(grad.device(),
               Conv2dBiasGradient{maps, task_->channels_last, result.data_ptr<float>()});
    return result;
  }

  ConvGradients by_products(std::array<bool, 3> wanted) const {
    const c10::impl::ExcludeDispatchKeyGuard in_float32(c10::autocast_dispatch_keyset);
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor grad = grad_.flatten(1), none;
    return {wanted[0] ? grad.mm(call_.weight.flatten(1)).view(call_.input.sizes()) : none,
            wanted[1] ? grad.t().mm(call_.input.flatten(1)).view(call_.weight.sizes()) : none,
            wanted[2] ? grad.sum(0) : none};
  }

  ConvGradients by_convolution(std::array<bool, 3> wanted) const {
    const auto restore = c10::make_scope_exit(
        [before = std::exchange(is_in_torch_, true)] { is_in_torch_ = before; });
    auto [input, weight, bias] = at::convolution_backward(
        grad_, call_.input, call_.weight, call_.weight.sizes().slice(0, 1), call_.stride,
        call_.padding, call_.dilation, false, {0, 0}, 1, wanted);
    return {input, weight, bias};
  }

  // Under `install`, torch's backward calls our override, which must then pass the call on.
  static inline thread_local bool is_in_torch_ = false;

  const at::Tensor& grad_;
  const OptionalTensor none_;
  // Passing the gradient as the residual makes ConvCall::shape check its shape and dtype.
  const OptionalTensor as_residual_ = grad_;
  const ConvCall call_;
  const std::optional<Conv2d> task_;
  const std::array<bool, 3> wanted_;
};

}  // namespace detops
