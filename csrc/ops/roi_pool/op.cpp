#include "binding/argmax.h"
#include "binding/binding.h"
#include "ops/roi_pool/roi_pool.h"

namespace detops {
namespace {

// A dtype that the kernels take, and that holds every value of `input`.
at::ScalarType kernel_type(const at::Tensor& input, bool wants_argmax) {
  if (wants_argmax) return acc_type(input);
  if (input.is_floating_point() || input.element_size() == 1) return input.scalar_type();
  return input.element_size() == 2 ? at::kFloat : at::kLong;
}

void check_pooling(const Checks& check, const at::Tensor& input, double spatial_scale,
                   int64_t height, int64_t width) {
  check.maps("input", input);
  check.expect(input.scalar_type() != at::kUInt64, "input of any real dtype but uint64");
  check.positive("spatial_scale", spatial_scale);
  check.output_size(height, width);
}

// The maxima of [N, C, H, W] `input`, or their argmax.
at::Tensor pool(const Checks& check, const at::Tensor& input, const at::Tensor& rois,
                double spatial_scale, int64_t height, int64_t width, BinRule rule,
                int64_t empty_value = 0, bool wants_argmax = false) {
  check_pooling(check, input, spatial_scale, height, width);
  const at::Tensor rows = check.rois(rois, 5, input.size(0), out_of_range_of(rule));

  const at::Tensor source = input.to(kernel_type(input, wants_argmax));
  const int64_t planes = wants_argmax ? RoiPool::kArgmaxPlanes : 1;
  const at::Tensor output = allocate({rois.size(0), input.size(1), planes * height, width},
                                     source.options(), format_of(input));
  if (output.numel() > 0) {
    run(check.device(), RoiPool{.input = maps_of(source),
                                .rois = array_of(rows),
                                .spatial_scale = spatial_scale,
                                .rule = rule,
                                .empty_value = empty_value,
                                .wants_argmax = wants_argmax,
                                .bins = maps_of(output.narrow(2, 0, height)),
                                .output = maps_of(output)});
  }
  return wants_argmax ? output : output.to(input.scalar_type());
}

at::Tensor roi_pool(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                    int64_t height, int64_t width) {
  return pool({"roi_pool", input}, input, rois, spatial_scale, height, width,
              BinRule::kTorchvision);
}

at::Tensor roi_pool_normalized(const at::Tensor& input, const at::Tensor& rois,
                               double spatial_scale, int64_t height, int64_t width) {
  return pool({"roi_pool_normalized", input}, input, rois, spatial_scale, height, width,
              BinRule::kNormalized);
}

at::Tensor roi_pool_nhwc(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                         int64_t height, int64_t width, int64_t zero_point) {
  const Checks check("roi_pool_nhwc", input);
  check.shape("input", input, {"N", "H", "W", "C"});
  check.tensor("boxes", rois);
  with_type(Numbers{}, *dtype_of(input.scalar_type()), [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      check.expect(std::in_range<T>(zero_point), "a zero_point that ", input.scalar_type(),
                   " can hold, got ", zero_point);
    } else {
      check.expect(zero_point == 0, "a zero_point of 0 for floating-point input, got ", zero_point);
    }
  });
  at::Tensor rows = rois;
  if (rois.dim() == 2 && rois.size(1) == 4) {
    check_pooling(check, to_nchw(input), spatial_scale, height, width);
    rows = rois.new_zeros({rois.size(0), 5});
    rows.narrow(1, 1, 4).copy_(rois);
  }
  return to_nhwc(
      pool(check, to_nchw(input), rows, spatial_scale, height, width, BinRule::kNnapi, zero_point));
}

at::Tensor roi_pool_continuous(const at::Tensor& input, const at::Tensor& rois,
                               double spatial_scale, int64_t height, int64_t width) {
  return pool({"_roi_pool_continuous", input}, input, rois, spatial_scale, height, width,
              BinRule::kContinuous);
}

BinRule rule_named(const Checks& check, std::string_view rule) {
  return check.option<BinRule>("rule", rule,
                               {{"torchvision", BinRule::kTorchvision},
                                {"nnapi", BinRule::kNnapi},
                                {"normalized", BinRule::kNormalized},
                                {"continuous", BinRule::kContinuous}});
}

at::Tensor roi_pool_argmax(const at::Tensor& input, const at::Tensor& rois, double spatial_scale,
                           int64_t height, int64_t width, std::string_view rule) {
  const Checks check("_roi_pool_winners", input);
  check.floating("input", input);
  return pool(check, input, rois, spatial_scale, height, width, rule_named(check, rule), 0, true);
}

at::Tensor roi_pool_backward(const at::Tensor& grad, const at::Tensor& input,
                             const at::Tensor& rois, double spatial_scale,
                             std::string_view rule_name) {
  const Checks check("_roi_pool_backward", grad);
  const BinRule rule = rule_named(check, rule_name);
  check.maps("input", input);
  check.floating("input", input);
  check.positive("spatial_scale", spatial_scale);
  const at::Tensor rows = check.rois(rois, 5, input.size(0), out_of_range_of(rule));
  check.pooled_gradient(grad, rows.size(0), input.size(1));
  const int64_t height = grad.size(2), width = grad.size(3);
  if (uses_cuda_kernels(check.device()) ||
      !RoiPoolBackward::fits(input.size(2) * input.size(3), height * width)) {
    const at::Tensor argmax = pool(check, input, rows, spatial_scale, height, width, rule, 0, true);
    return argmax_backward(grad, argmax, rows.select(1, 0), input.sizes(),
                           format_of(input) == at::MemoryFormat::ChannelsLast);
  }

  const at::ScalarType type = acc_type(input, grad);
  const at::Tensor source = input.to(type), dense = as_dense(grad.to(type));
  const at::Tensor sums = allocate(input.sizes(), source.options(), format_of(input));
  if (sums.numel() > 0) {
    run<false>(check.device(), RoiPoolBackward{.pool = {.input = maps_of(source),
                                                        .rois = array_of(rows),
                                                        .spatial_scale = spatial_scale,
                                                        .rule = rule,
                                                        .empty_value = 0,
                                                        .wants_argmax = true,
                                                        .bins = maps_of(dense),
                                                        .output = {}},
                                               .grad_input = maps_of(sums)});
  }
  return sums.to(grad.scalar_type());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width) -> Tensor",
         TORCH_FN(roi_pool));
  define(m,
         "roi_pool_normalized(Tensor input, Tensor rois, float spatial_scale, "
         "SymInt pooled_height, SymInt pooled_width) -> Tensor",
         TORCH_FN(roi_pool_normalized));
  define(m,
         "roi_pool_nhwc(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
         "SymInt pooled_width, int zero_point=0) -> Tensor",
         TORCH_FN(roi_pool_nhwc));
  define_without_gradient(m,
                          "_roi_pool_continuous(Tensor input, Tensor rois, float spatial_scale, "
                          "SymInt pooled_height, SymInt pooled_width) -> Tensor",
                          TORCH_FN(roi_pool_continuous));
  define_without_gradient(m,
                          "_roi_pool_winners(Tensor input, Tensor rois, float spatial_scale, "
                          "SymInt pooled_height, SymInt pooled_width, str rule) -> Tensor",
                          TORCH_FN(roi_pool_argmax));
  define(m,
         "_roi_pool_backward(Tensor grad, Tensor input, Tensor rois, float spatial_scale, "
         "str rule) -> Tensor",
         TORCH_FN(roi_pool_backward));
}

}  // namespace detops
