// What the kernels that pool boxes from maps share.
#pragma once

#include "core/policies.h"
#include "cuda/launch.cuh"

namespace detops::cuda {

// Stops the kernel on a bad batch index or level. At least one thread per box must call this.
__device__ __forceinline__ void assert_batch_index(RoiStatus status) {
  if (status != RoiStatus::kBadIndex) return;
  __assert_fail(
      "detops: expected a batch index of -1 or a whole number below the batch size, "
      "and likewise a level",
      __FILE__, __LINE__, __func__);
}

}  // namespace detops::cuda
