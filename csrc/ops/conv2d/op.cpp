#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/silu.h>

#include "binding/binding.h"
#include "binding/layout.h"
#include "ops/conv2d/conv2d.h"
#include "ops/conv2d/op_cost.h"

namespace detops {
namespace {

using OptionalTensor = std::optional<at::Tensor>;

// The arguments of one call.
struct ConvCall {
  const at::Tensor &input, &weight;
  const OptionalTensor& bias;
  at::IntArrayRef stride, padding, dilation;
  const OptionalTensor &scale, &residual;
  Activation activation;

  // Undefined where torch's convolution must run, or is the faster. It raises torch's errors too.
  at::Tensor by_our_kernels(std::optional<ConvRoute> forced = {}) const {
    std::optional<Conv2d> task = shape();
    if (!task) return {};
    const int passes =
        2 * scale.has_value() + residual.has_value() + (activation != Activation::kNone);
    const ConvRoute route = forced ? *forced : ConvCost(*task, passes).cheapest();
    task->winograd = route == ConvRoute::kWinograd;
    if (route == ConvRoute::kTorch || (task->winograd && !ConvCost::suits_winograd(*task)))
      return {};

    const at::MemoryFormat format = output_format();
    const bool keeps_weight =
        task->channels_last && weight.is_contiguous(format) && !weight.is_contiguous();
    const at::Tensor maps = dense_in(input, format),
                     filters = keeps_weight ? weight : weight.contiguous();
    const at::Tensor added = residual ? dense_in(*residual, format) : at::Tensor();
    const at::Tensor factors = scale ? scale->contiguous() : at::Tensor();
    const at::Tensor shifts = bias ? bias->contiguous() : at::Tensor();
    const at::Tensor output = allocate(sizes_of(task->output), input.options(), format);
    const auto floats = [](const at::Tensor& t) {
      return t.defined() ? t.const_data_ptr<float>() : nullptr;
    };
    task->input.data = const_cast<float*>(floats(maps)), task->output.data = output.data_ptr();
    task->weight = dense_view(weight.sizes(), keeps_weight);
    task->weight.data = const_cast<float*>(floats(filters));
    task->scale = floats(factors), task->bias = floats(shifts), task->residual = floats(added);
    run<false>(input.device(), *task);
    return output;
  }

  // The same in torch's operators, for every device, dtype and number of groups.
  at::Tensor by_torch(int64_t groups) const {
    // Autograd would forbid changing a result in place if it knew that as a view.
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const OptionalTensor added = scale ? std::nullopt : bias;
    at::Tensor output =
        groups == 1 && is_linear()
            ? at::linear(input.flatten(1), weight.flatten(1), added).unsqueeze_(2).unsqueeze_(3)
            : at::conv2d(input, weight, added, stride, padding, dilation, groups);
    TORCH_CHECK(!residual || residual->sizes() == output.sizes(),
                "detops::conv2d: expected residual of the result's shape ", output.sizes(),
                ", got ", residual->sizes());
    if (scale) output.mul_(scale->view({-1, 1, 1}));
    if (scale && bias) output.add_(bias->view({-1, 1, 1}));
    if (residual) output.add_(*residual);
    if (activation == Activation::kRelu) output.relu_();
    if (activation == Activation::kSilu) at::silu_(output);
    return output;
  }

 private:
  static std::array<int64_t, 4> sizes_of(const Maps& maps) {
    return {maps.batch, maps.channels, maps.height, maps.width};
  }

  // torch leaves the stride of an axis of size 1 open, and the kernels do not.
  static Maps dense_view(at::IntArrayRef sizes, bool channels_last) {
    const int64_t channels = sizes[1], area = sizes[2] * sizes[3],
                  pixel = channels_last ? channels : 1;
    return {nullptr,
            kDType<float>,
            sizes[0],
            channels,
            static_cast<int>(sizes[2]),
            static_cast<int>(sizes[3]),
            channels * area,
            channels_last ? 1 : area,
            sizes[3] * pixel,
            pixel};
  }

  static at::Tensor dense_in(const at::Tensor& maps, at::MemoryFormat format) {
    return maps.is_contiguous(format) ? maps : in_format(maps, at::kFloat, format);
  }

  // For a batch of single pixels, torch's matrix product is up to three times as fast.
  bool is_linear() const {
    const std::optional<Conv2d> task = shape();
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
    task.input = dense_view(input.sizes(), channels_last),
    task.output = dense_view(sizes, channels_last);
    task.weight = dense_view(weight.sizes(), false);
    task.channels_last = channels_last, task.y = axes[0], task.x = axes[1],
    task.activation = activation;
    return task;
  }
};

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
  const MutedTally counted_as_ours;  // under `install`, torch's convolution comes by us again
  return call.by_torch(groups);
}

// For the override, with the route "cheapest", and for the tests and benchmarks of each route.
OptionalTensor conv2d_by_route(const at::Tensor& input, const at::Tensor& weight,
                               const OptionalTensor& bias, at::IntArrayRef stride,
                               at::IntArrayRef padding, at::IntArrayRef dilation,
                               const OptionalTensor& scale, const OptionalTensor& residual,
                               std::optional<std::string_view> activation, std::string_view route) {
  using Forced = std::optional<ConvRoute>;
  const Forced forced = Checks("_conv2d_by_route", input)
                            .option<Forced>("route", route,
                                            {{"cheapest", {}},
                                             {"direct", ConvRoute::kDirect},
                                             {"winograd", ConvRoute::kWinograd}});
  const at::Tensor output = ConvCall{input,  weight,   bias,
                                     stride, padding,  dilation,
                                     scale,  residual, activation_named(activation)}
                                .by_our_kernels(forced);
  return output.defined() ? OptionalTensor(output) : std::nullopt;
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
}

}  // namespace detops
