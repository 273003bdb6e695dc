// torch's convolution on the CPU. See Note [Overrides].
//
// Traced models call _convolution directly, and small layers never reach oneDNN's operator. So
// _convolution is the one that every call goes through.
#include <ATen/Context.h>

#include "overrides/override.h"

namespace detops {
namespace {

Refusal serve_convolution(StockCall& call) {
  const at::Tensor& input = call.tensor(0);
  if (input.dim() != 4 || call[6].toBool() || call.integer(8) != 1) {
    return "for layers that are grouped, transposed or not 2-D";
  }
  if (input.scalar_type() != at::kFloat) return "for dtypes other than float32";
  // Whoever turns oneDNN off is after torch's plainest arithmetic.
  if (!at::globalContext().userEnabledMkldnn()) return "while oneDNN was turned off";
  const bool has_bias = call[2].isTensor() && call.tensor(2).defined();
  static const OurOperator ours("detops::_conv2d_by_route");
  const auto output = ours(input, call[1], has_bias ? call[2] : c10::IValue(), call[3], call[4],
                           call[5], std::nullopt, std::nullopt, std::nullopt, "cheapest");
  return output[0].isNone() ? kNoFaster : call.give(output[0]);
}

[[maybe_unused]] const bool kConvolutionOverrides = declare_overrides(
    "torch", {{"conv2d",
               "aten::_convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, "
               "SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
               "SymInt groups, bool benchmark, bool deterministic, bool cudnn_enabled, "
               "bool allow_tf32) -> Tensor",
               serve_convolution, false}});

}  // namespace
}  // namespace detops
