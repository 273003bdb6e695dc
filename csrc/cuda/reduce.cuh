// Reductions and prefix sums over a warp or a block. All of its threads must make the call, and
// each gets the result. The order of the operations is fixed, so sums are deterministic.
#pragma once

#include <cstring>

#include "cuda/launch.cuh"

namespace detops::cuda {

// The value of the lane whose number differs by `distance`, for any type made of whole words.
template <class T>
__device__ __forceinline__ T shuffle_xor(T value, int distance) {
  static_assert(sizeof(T) % sizeof(int) == 0);
  int words[sizeof(T) / sizeof(int)];
  memcpy(words, &value, sizeof value);
  DETOPS_UNROLL
  for (int& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
  memcpy(&value, words, sizeof value);
  return value;
}

struct Add {
  template <class T>
  __device__ T operator()(const T& a, const T& b) const {
    return a + b;
  }
};

// Over each group of kLanes adjacent lanes. `combine` must not care about the order of its two
// arguments.
template <int kLanes = kWarp, class T, class Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
  DETOPS_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, shuffle_xor(value, distance));
  }
  return value;
}

template <int kBlockThreads, class T, class Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine) {
  constexpr int kBlockWarps = kBlockThreads / kWarp;
  __shared__ T by_warp[kBlockWarps];
  value = warp_reduce(value, combine);
  if (lane() == 0) by_warp[warp()] = value;
  __syncthreads();
  value = by_warp[lane() % kBlockWarps];
  __syncthreads();
  return warp_reduce<kBlockWarps>(value, combine);
}

struct PrefixSum {
  int before;  // over the threads with lower numbers
  int total;
};

__device__ __forceinline__ PrefixSum warp_prefix_sum(int value) {
  PrefixSum sum{0, value};
  DETOPS_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int other_half = shuffle_xor(sum.total, distance);
    if (lane() & distance) sum.before += other_half;
    sum.total += other_half;
  }
  return sum;
}

// For a block of kThreads.
__device__ __forceinline__ PrefixSum block_prefix_sum(int value) {
  __shared__ int by_warp[kWarps];
  const PrefixSum in_warp = warp_prefix_sum(value);
  if (lane() == 0) by_warp[warp()] = in_warp.total;
  __syncthreads();
  PrefixSum sum{in_warp.before, 0};
  DETOPS_UNROLL
  for (int i = 0; i < kWarps; ++i) {
    if (i < warp()) sum.before += by_warp[i];
    sum.total += by_warp[i];
  }
  __syncthreads();
  return sum;
}

}  // namespace detops::cuda
