// Stands in for CUDA's header, so that a C++ compiler builds the .cu files for the emulator.
#pragma once

#include <bit>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <tuple>

#include "../emulator.h"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
// Blocks run one after another. As on a GPU, each starts with whatever the last one left.
#define __shared__ static

#define __assert_fail(message, ...) throw std::runtime_error("device-side assert: " message)

using emulator::blockDim, emulator::blockIdx, emulator::dim3, emulator::gridDim,
    emulator::threadIdx;

inline int __syncthreads_or(bool vote) {
  return emulator::sync_block(vote);
}

inline void __syncthreads() {
  emulator::sync_block(false);
}

inline void __syncwarp(unsigned mask = ~0u) {
  emulator::sync_warp(mask, 0);
}

// A bit for each lane that passed the same value.
inline unsigned __match_any_sync(unsigned mask, int64_t value) {
  const auto& values = emulator::sync_warp(mask, value);
  unsigned lanes = 0;
  for (int lane = 0; lane < 32; ++lane) lanes |= unsigned{values[lane] == value} << lane;
  return lanes;
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const unsigned agreeing = __match_any_sync(mask, vote);
  return vote ? agreeing : ~agreeing;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  int64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  std::memcpy(&value, &emulator::sync_warp(mask, bits)[threadIdx.x % 32 ^ distance], sizeof value);
  return value;
}

inline int __popc(unsigned bits) {
  return std::popcount(bits);
}

inline int __ffs(unsigned bits) {
  return __builtin_ffs(static_cast<int>(bits));
}

using cudaStream_t = void*;

enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline cudaError_t cudaGetLastError() {
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t) {
  return "invalid configuration argument";
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "more parameters than a GPU takes");
  const unsigned blocks = config->gridDim.x, threads = config->blockDim.x;
  if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > emulator::kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  const std::tuple<Parameters...> copies(arguments...);
  emulator::run_grid(blocks, threads, [&] { std::apply(kernel, copies); });
  return cudaSuccess;
}
