// torch's convolution on the CPU, and its backward. See Note [Overrides].
//
// Traced models call _convolution directly, and small layers never reach oneDNN's operator. So
// _convolution is the one that every call goes through.
#include <ATen/Context.h>

#include "overrides/override.h"

namespace detops {
namespace {

// In both schemas the weight follows the input, and `groups` is two places after `transposed`.
Refusal refusal_of_layer(const StockCall& call, size_t first, size_t transposed) {
  const at::Tensor &input = call.tensor(first), &weight = call.tensor(first + 1);
  if (input.dim() != 4 || call[transposed].toBool() || call.integer(transposed + 2) != 1) {
    return "for layers that are grouped, transposed or not 2-D";
  }
  if (input.scalar_type() != at::kFloat) return "for dtypes other than float32";
  // torch runs these tiny layers in so few microseconds that even calling our operator to choose a
  // route would slow them noticeably.
  const int64_t batch = input.size(0), pixels = batch * input.size(2) * input.size(3);
  if ((batch == 1 || pixels == batch) && pixels <= 64 && pixels * weight.numel() < 1 << 18) {
    return kNoFaster;
  }
  // A user who turns oneDNN off wants torch's plainest arithmetic, so we leave the call alone.
  return at::globalContext().userEnabledMkldnn() ? kServed : "while oneDNN was turned off";
}

Refusal serve_convolution(StockCall& call) {
  const at::Tensor& input = call.tensor(0);
  if (const Refusal refusal = refusal_of_layer(call, 0, 6)) return refusal;
  const bool has_bias = call[2].isTensor() && call.tensor(2).defined();
  static const OurOperator ours("detops::_conv2d_by_route");
  const auto output = ours(input, call[1], has_bias ? call[2] : c10::IValue(), call[3], call[4],
                           call[5], std::nullopt, std::nullopt, std::nullopt, "cheapest");
  return output[0].isNone() ? kNoFaster : call.give(output[0]);
}

Refusal serve_convolution_backward(StockCall& call) {
  if (const Refusal refusal = refusal_of_layer(call, 1, 7)) return refusal;
  static const OurOperator ours("detops::_conv2d_backward_by_route");
  const auto found =
      ours(call[0], call[1], call[2], call[4], call[5], call[6], call[10], "cheapest");
  if (found[0].isNone() && found[1].isNone()) return kNoFaster;
  const auto tensor = [&](int i) { return found[i].isNone() ? at::Tensor() : found[i].toTensor(); };
  return call.give(tensor(0), tensor(1), tensor(2));
}

[[maybe_unused]] const bool kConvolutionOverrides = declare_overrides(
    "torch", {{"conv2d",
               "aten::_convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
               "SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
               "SymInt groups, bool benchmark, bool deterministic, bool cudnn_enabled, "
               "bool allow_tf32) -> Tensor",
               serve_convolution, false},
              {"conv2d",
               "aten::convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
               "SymInt[]? bias_sizes, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
               "bool transposed, SymInt[] output_padding, SymInt groups, bool[3] output_mask) "
               "-> (Tensor, Tensor, Tensor)",
               serve_convolution_backward, false}});

}  // namespace
}  // namespace detops
