// Tensors whose last axis is channels, as the deformable kernels take them.
// See Note [Deformable sampling].
#pragma once

#include <ATen/core/Tensor.h>

#include "core/bilinear.h"

namespace detops {

// The most channels in one pixel, padding included, so that a pixel's size in bytes fits an int.
inline constexpr int64_t kMaxSampledChannels = 1 << 27;

inline int64_t padded_count(int64_t channels) {
  return round_up(channels, kChannelStep);
}

// Contiguous, and on the boundary that a GPU's vector loads need.
at::Tensor as_aligned(const at::Tensor& tensor);

// Aligned, with zeros up to padded_count.
at::Tensor with_padded_channels(const at::Tensor& tensor);

// The first `channels`, contiguous and of `type`.
at::Tensor without_padding(const at::Tensor& tensor, int64_t channels, at::ScalarType type);

}  // namespace detops
