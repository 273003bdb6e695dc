// What the kernels that pool boxes from maps share.
#pragma once

#include "core/policies.h"
#include "cuda/launch.cuh"

namespace detops::cuda {

// One thread per box should call this.
__device__ __forceinline__ void assert_batch_index(RoiStatus status) {
  if (status != RoiStatus::kBadIndex) return;
  __assert_fail("detops: expected a batch index of -1 or a whole number below the batch size",
                __FILE__, __LINE__, __func__);
}

struct Footprint {
  int64_t map;  // image * kMaxLevels + level; -1 for a box without gradient
  Span rows, columns;

  __device__ bool overlaps(const Footprint& other) const {
    return map == other.map && rows.overlaps(other.rows) && columns.overlaps(other.columns);
  }
};

// The whole block of kThreads calls visit(box), in order, for each box that passes test(box).
template <class Test, class Visit>
__device__ __forceinline__ void for_each_box_where(int64_t boxes, Test test, Visit visit) {
  __shared__ unsigned hits[kThreads / kWarp];
  for (int64_t first = 0; first < boxes; first += kThreads) {
    const bool hit = first + threadIdx.x < boxes && test(first + threadIdx.x);
    const unsigned warp_hits = __ballot_sync(kAllLanes, hit);
    if (lane() == 0) hits[warp()] = warp_hits;
    if (!__syncthreads_or(hit)) continue;
    for (int word = 0; word < kThreads / kWarp; ++word) {
      for (unsigned rest = hits[word]; rest != 0; rest &= rest - 1) {
        visit(first + word * kWarp + __ffs(rest) - 1);
      }
    }
    __syncthreads();
  }
}

struct Element {
  int64_t image, channel;
  int y, x;
};

// The element at `offset` in dense `maps`, so that neighbouring threads write neighbours.
__device__ __forceinline__ Element element_at(const Maps& maps, int64_t offset) {
  Element element{};
  if (maps.channels_innermost()) element.channel = unravel(offset, maps.channels);
  element.x = unravel(offset, maps.width);
  element.y = unravel(offset, maps.height);
  if (!maps.channels_innermost()) element.channel = unravel(offset, maps.channels);
  element.image = offset;
  return element;
}

}  // namespace detops::cuda
