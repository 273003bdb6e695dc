#include "ops/conv2d/op_backward.h"
#include "ops/conv2d/op_call.h"

namespace detops {
namespace {

Activation activation_named(std::optional<std::string_view> name) {
  TORCH_CHECK(!name || name == "relu" || name == "silu",
              "detops::conv2d: expected activation to be None, 'relu' or 'silu', got '", *name,
              "'");
  return !name ? Activation::kNone : name == "relu" ? Activation::kRelu : Activation::kSilu;
}

at::Tensor fused_conv2d(const at::Tensor& input, const at::Tensor& weight,
                        const OptionalTensor& bias, at::IntArrayRef stride, at::IntArrayRef padding,
                        at::IntArrayRef dilation, int64_t groups, const OptionalTensor& scale,
                        const OptionalTensor& residual,
                        std::optional<std::string_view> activation) {
  const ConvCall call{input,  weight,   bias,
                      stride, padding,  dilation,
                      scale,  residual, activation_named(activation)};
  if (groups == 1) {
    if (at::Tensor output = call.by_our_kernels(); output.defined()) return output;
  }
  for (const auto& [name, values] : {std::pair{"scale", &scale}, {"bias", &bias}}) {
    TORCH_CHECK(!scale || !*values ||
                    (weight.dim() > 0 && (*values)->sizes() == weight.sizes().slice(0, 1)),
                "detops::conv2d: expected ", name,
                " with one value for each output channel of weight ", weight.sizes(), ", got ",
                (*values)->sizes());
  }
  const MutedTally counted_as_ours;  // under `install`, torch's convolution calls our override
  return call.by_torch(groups);
}

std::optional<ConvRoute> route_named(const Checks& check, std::string_view name) {
  return check.option<std::optional<ConvRoute>>(
      "route", name,
      {{"cheapest", {}}, {"direct", ConvRoute::kDirect}, {"winograd", ConvRoute::kWinograd}});
}

// For the override, with the route "cheapest", and for the tests and benchmarks of each route.
OptionalTensor conv2d_by_route(const at::Tensor& input, const at::Tensor& weight,
                               const OptionalTensor& bias, at::IntArrayRef stride,
                               at::IntArrayRef padding, at::IntArrayRef dilation,
                               const OptionalTensor& scale, const OptionalTensor& residual,
                               std::optional<std::string_view> activation, std::string_view route) {
  const at::Tensor output =
      ConvCall{input,  weight,   bias,
               stride, padding,  dilation,
               scale,  residual, activation_named(activation)}
          .by_our_kernels(route_named(Checks("_conv2d_by_route", input), route));
  return output.defined() ? OptionalTensor(output) : std::nullopt;
}

// Returns the gradients of input, weight and bias. Each that is not wanted has no elements.
std::tuple<at::Tensor, at::Tensor, at::Tensor> fused_conv2d_backward(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool wants_input,
    bool wants_weight, bool wants_bias) {
  const Checks check("_conv2d_backward", input);
  check.shape("input", input, {"batch", "channels", "height", "width"});
  check.shape("weight", weight, {"out_channels", input.size(1), "height", "width"});
  const ConvBackward backward(grad, input, weight, stride, padding, dilation,
                              {wants_input, wants_weight, wants_bias});
  ConvGradients found = backward.by_our_kernels({});
  backward.complete_by_torch(found);
  for (at::Tensor& each : found) each = each.defined() ? each : input.new_empty({0});
  return {found[0], found[1], found[2]};
}

// Like _conv2d_by_route. If our kernels compute either gradient, torch's compute the other.
std::tuple<OptionalTensor, OptionalTensor, OptionalTensor> conv2d_backward_by_route(
    const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
    std::array<bool, 3> wanted, std::string_view route) {
  const ConvBackward backward(grad, input, weight, stride, padding, dilation, wanted);
  ConvGradients found =
      backward.by_our_kernels(route_named(Checks("_conv2d_backward_by_route", input), route));
  if (found[0].defined() || found[1].defined()) backward.complete_by_torch(found);
  const auto given = [&](int i) {
    return found[i].defined() ? OptionalTensor(found[i]) : std::nullopt;
  };
  return {given(0), given(1), given(2)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(
      m,
      "conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=1, int[2] padding=0, "
      "int[2] dilation=1, int groups=1, Tensor? scale=None, Tensor? residual=None, "
      "str? activation=None) -> Tensor",
      TORCH_FN(fused_conv2d));
  define_without_gradient(
      m,
      "_conv2d_by_route(Tensor input, Tensor weight, Tensor? bias, int[2] stride, int[2] padding, "
      "int[2] dilation, Tensor? scale, Tensor? residual, str? activation, str route) -> Tensor?",
      TORCH_FN(conv2d_by_route));
  define(
      m,
      "_conv2d_backward(Tensor grad, Tensor input, Tensor weight, int[2] stride, int[2] padding, "
      "int[2] dilation, bool wants_input, bool wants_weight, bool wants_bias) "
      "-> (Tensor, Tensor, Tensor)",
      TORCH_FN(fused_conv2d_backward));
  define_without_gradient(
      m,
      "_conv2d_backward_by_route(Tensor grad, Tensor input, Tensor weight, int[2] stride, "
      "int[2] padding, int[2] dilation, bool[3] wanted, str route) -> (Tensor?, Tensor?, Tensor?)",
      TORCH_FN(conv2d_backward_by_route));
}

}  // namespace detops
