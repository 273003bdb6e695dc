#include "binding/argmax.h"

#include "binding/binding.h"
#include "core/argmax_backward.h"

namespace detops {

at::Tensor argmax_backward(const at::Tensor& grad, const at::Tensor& argmax,
                           const at::Tensor& images, at::IntArrayRef input_size,
                           bool channels_last) {
  const Checks check("_spread_to_winners", grad);
  check.map_sizes("input", input_size);
  check.shape("grad", grad, {"K", input_size[1], "height", "width"});
  check.floating("grad", grad);
  check.output_size(grad.size(2), grad.size(3));
  check.shape("images", images, {grad.size(0)});
  const int64_t planes = argmax.dim() == 4 && argmax.size(2) > 2 * grad.size(2) ? 3 : 2;
  check.shape("winners", argmax, {grad.size(0), grad.size(1), planes * grad.size(2), grad.size(3)});

  const at::ScalarType type = acc_type(grad);
  const at::Tensor sums =
      allocate(input_size, grad.options().dtype(type), format_if(channels_last));
  const at::Tensor dense_grad = as_dense(grad.to(type)), dense_argmax = as_dense(argmax.to(type));
  const at::Tensor indices = images.to(at::kLong).contiguous();
  if (sums.numel() == 0) return sums.to(grad.scalar_type());
  run(check.device(), ArgmaxBackward{.grad = maps_of(dense_grad),
                                     .argmax = maps_of(dense_argmax),
                                     .images = indices.const_data_ptr<int64_t>(),
                                     .sums = maps_of(sums)});
  return sums.to(grad.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(detops, m) {
  define(m,
         "_spread_to_winners(Tensor grad, Tensor winners, Tensor images, SymInt[] input_size, "
         "bool channels_last) -> Tensor",
         TORCH_FN(argmax_backward));
}

}  // namespace detops
