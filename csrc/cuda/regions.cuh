// What the kernels that pool boxes from maps share.
#pragma once

#include <torch/headeronly/macros/Macros.h>

#include "core/maps.h"
#include "core/region.h"
#include "cuda/launch.cuh"

namespace detops::cuda {

// One thread per box should call this.
__device__ __forceinline__ void assert_batch_index(Fate fate) {
  if (fate != Fate::kBadIndex) return;
  CUDA_KERNEL_ASSERT(
      !"detops: expected a batch index of -1 or a whole number below the batch size");
}

struct Element {
  int64_t image, channel;
  int y, x;
};

// The element at `offset` in dense `maps`, so that neighbouring threads write neighbours.
__device__ __forceinline__ Element element_at(const Maps& maps, int64_t offset) {
  Element element{};
  if (maps.channels_innermost()) element.channel = take_digit(offset, maps.channels);
  element.x = take_digit(offset, maps.width);
  element.y = take_digit(offset, maps.height);
  if (!maps.channels_innermost()) element.channel = take_digit(offset, maps.channels);
  element.image = offset;
  return element;
}

}  // namespace detops::cuda
