// torch's max pooling on the CPU. See Note [Overrides].
//
// max_pool2d always goes through max_pool2d_with_indices, which is where autograd records it. So
// that is the operator to override, though inference drops its indices.
#include "overrides/override.h"

namespace detops {
namespace {

// The arguments that torch's pooling shares with its backward, from `first` on.
struct StockMaxPool {
  StockMaxPool(const StockCall& call, size_t first)
      : input(call.tensor(first)),
        kernel(pair(call[first + 1])),
        strides(call[first + 2].toListRef().empty() ? kernel : pair(call[first + 2])),
        padding(pair(call[first + 3])),
        dilations(pair(call[first + 4])),
        ceil_mode(call[first + 5].toBool()),
        is_channels_last(input.suggest_memory_format() == at::MemoryFormat::ChannelsLast) {}

  Refusal refusal(bool is_backward) const {
    const at::ScalarType type = input.scalar_type();
    if (!at::isFloatingType(type)) return "for integers";
    if ((input.dim() != 3 && input.dim() != 4) || input.numel() == 0 || has_names(input)) {
      return kOtherArguments;
    }
    for (const int i : {0, 1}) {
      // With dilation, a window may hold only padding, where torch has an index of its own.
      const bool fits = padding[i] <= (dilations[i] == 1 ? kernel[i] / 2 : 0);
      if (strides[i] < 1 || !fits) return kOtherArguments;
    }
    return pays(is_backward) ? kServed : kNoFaster;
  }

  at::Tensor batched(const at::Tensor& maps) const {
    return input.dim() == 3 ? maps.unsqueeze(0) : maps;
  }

  at::Tensor unbatched(const c10::IValue& maps) const {
    return input.dim() == 3 ? maps.toTensor().squeeze(0) : maps.toTensor();
  }

  std::array<int64_t, 4> pads() const { return {padding[0], padding[1], padding[0], padding[1]}; }

  const at::Tensor& input;
  Pair kernel, strides, padding, dilations;
  bool ceil_mode, is_channels_last;

 private:
  // One number serves both axes. Any other length gives a pair that our operator refuses.
  static Pair pair(const c10::IValue& value) {
    const auto list = value.toListRef();
    if (list.empty() || list.size() > 2) return {-1, -1};
    return {list.front().toInt(), list.back().toInt()};
  }

  // Newer versions of torch have no named tensors.
  static bool has_names(const auto& tensor) {
    if constexpr (requires { tensor.has_names(); }) return tensor.has_names();
    return false;
  }

  // Measured on two Zen 5 cores. Our kernels need a row of windows, close together, to fill their
  // vectors. torch's have lower fixed costs, and in channels_last its forward has vectors too.
  bool pays(bool is_backward) const {
    if (input.size(-1) < 16 * strides[1] || strides[1] > 4) return false;
    if (is_backward) return input.numel() >= 500'000 && (!is_channels_last || input.size(1) >= 32);
    const double taps = 1.0 * input.numel() * kernel[0] * kernel[1] / strides[0] / strides[1];
    return taps >= 1e5 && (!is_channels_last || input.size(1) < 8);
  }
};

Refusal serve_max_pool(StockCall& call) {
  const StockMaxPool pool(call, 0);
  if (const Refusal refusal = pool.refusal(false)) return refusal;
  static const OurOperator ours("detops::_max_pool2d");
  const auto found = ours(pool.batched(pool.input), pool.is_channels_last, pool.kernel,
                          pool.strides, pool.pads(), pool.dilations, pool.ceil_mode);
  return call.give(pool.unbatched(found[0]), pool.unbatched(found[1]));
}

Refusal serve_max_pool_backward(StockCall& call) {
  const StockMaxPool pool(call, 1);
  if (const Refusal refusal = pool.refusal(true)) return refusal;
  // torch sums a half-precision gradient in half precision.
  if (!call.has_one_wide_dtype({0, 1})) return kOtherDtypes;
  static const OurOperator ours("detops::_max_pool2d_backward");
  const auto found = ours(pool.batched(call.tensor(0)), pool.batched(call.tensor(7)),
                          pool.batched(pool.input).sizes(), pool.is_channels_last, pool.kernel,
                          pool.strides, pool.pads(), pool.dilations, pool.ceil_mode);
  return call.give(pool.unbatched(found[0]));
}

[[maybe_unused]] const bool kMaxPoolOverrides = declare_overrides(
    "torch",
    {{"max_pool",
      "aten::max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2] stride=[], "
      "int[2] padding=0, int[2] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
      serve_max_pool, false},
     {"max_pool",
      "aten::max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, "
      "int[2] kernel_size, int[2] stride, int[2] padding, int[2] dilation, bool ceil_mode, "
      "Tensor indices) -> Tensor",
      serve_max_pool_backward, false}});

}  // namespace
}  // namespace detops
