// The second half of the gradient of pooling by maximum. See Note [Argmax].
#pragma once

#include <ATen/core/Tensor.h>

namespace detops {

// `images` has each box's batch index.
at::Tensor argmax_backward(const at::Tensor& grad, const at::Tensor& argmax,
                           const at::Tensor& images, at::IntArrayRef input_size,
                           bool channels_last);

}  // namespace detops
