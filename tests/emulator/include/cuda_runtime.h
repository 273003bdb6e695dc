// Stands in for CUDA's header, so that a C++ compiler builds the .cu files for the emulator.
#pragma once

#include <bit>
#include <cassert>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string_view>
#include <tuple>
#include <utility>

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

inline int __syncthreads_count(bool vote) {
  return emulator::sync_block(vote);
}

inline int __syncthreads_or(bool vote) {
  return __syncthreads_count(vote) > 0;
}

inline void __syncthreads() {
  emulator::sync_block(false);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return emulator::sync_warp(mask, vote).votes;
}

inline bool __any_sync(unsigned mask, bool vote) {
  return __ballot_sync(mask, vote) != 0;
}

inline int __shfl_xor_sync(unsigned mask, int value, int distance) {
  return emulator::sync_warp(mask, value).values[threadIdx.x % 32 ^ distance];
}

namespace emulator {

// Fibers take turns, so any update is atomic. Pausing first lets other threads come between it and
// the loads before it.
template <class T, class Update>
T atomically(T* address, Update update) {
  yield();
  return std::exchange(*address, update(*address));
}

}  // namespace emulator

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return old + value; });
}

template <std::integral T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return old | value; });
}

template <std::integral T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return value < old ? value : old; });
}

template <std::integral T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return value > old ? value : old; });
}

template <std::integral T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return emulator::atomically(address, [&](T old) { return old == expected ? value : old; });
}

inline unsigned __umulhi(unsigned a, unsigned b) {
  return uint64_t{a} * b >> 32;
}

inline int __clz(unsigned bits) {
  return std::countl_zero(bits);
}

inline int __ffsll(uint64_t bits) {
  return __builtin_ffsll(static_cast<long long>(bits));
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

inline cudaError_t cudaMemsetAsync(void* data, int byte, size_t bytes, cudaStream_t) {
  std::memset(data, byte, bytes);
  return cudaSuccess;
}

enum cudaMemcpyKind { cudaMemcpyDeviceToHost };

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) {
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
  const std::string_view name = __PRETTY_FUNCTION__, faulty = emulator::faulty_kernel;
  const bool is_faulty = !faulty.empty() && name.find(faulty) != name.npos;
  emulator::run_grid(blocks, threads, [&] {
    if (!is_faulty || blockIdx.x + 1 < blocks) std::apply(kernel, copies);
  });
  return cudaSuccess;
}
