// Kernel launches. They go through the runtime API, so a plain C++ compiler can read our kernels.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/scalar.h"
#include "core/target.h"

namespace detops::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;
inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kWarp;

// The minimum of blocks per multiprocessor in __launch_bounds__, for a kernel that computes in
// these types. Four blocks limit a thread to 64 registers, and keep half of the multiprocessor's
// warps resident. float64 needs more registers than that.
template <class... Acc>
inline constexpr int kMinBlocks = ((sizeof(Acc) == 8) || ...) ? 1 : 4;

inline void throw_if_failed(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // clears it, so that it is not blamed on a later call
  throw std::runtime_error(std::string("detops: a CUDA launch failed: ") +
                           cudaGetErrorString(status));
}

// Launches one block per job, up to the largest grid. A kernel that may have more jobs must stride
// over them.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t jobs, int threads, const Context& context,
            const Arguments&... arguments) {
  if (jobs == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(min_of<int64_t>(jobs, INT32_MAX)));
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(context.stream());
  throw_if_failed(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Sets every byte of `count` elements.
template <class T>
void fill_bytes(T* data, int64_t count, uint8_t byte, const Context& context) {
  if (count == 0) return;
  throw_if_failed(
      cudaMemsetAsync(data, byte, count * sizeof(T), static_cast<cudaStream_t>(context.stream())));
}

// Waits for the stream.
template <class T>
std::vector<T> copy_to_host(const T* data, int64_t count, const Context& context) {
  std::vector<T> copy(count);
  if (count == 0) return copy;
  const auto stream = static_cast<cudaStream_t>(context.stream());
  throw_if_failed(
      cudaMemcpyAsync(copy.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost, stream));
  throw_if_failed(cudaStreamSynchronize(stream));
  return copy;
}

template <int kBlocks, class Index, class Body>
__global__ void __launch_bounds__(kThreads, kBlocks)
    for_each_kernel(Index count, const __grid_constant__ Body body) {
  Index i = static_cast<Index>(blockIdx.x) * kThreads + threadIdx.x;
  if constexpr (sizeof(Index) == 4) {
    if (i < count) body(i);
  } else {
    DETOPS_ROLLED_ON_GPU
    for (; i < count; i += int64_t{gridDim.x} * kThreads) body(i);
  }
}

// Calls body(i) on the device for each i in [0, count). Index is int or int64_t.
template <int kBlocks = 1, class Index = int64_t, class Body>
void for_each(int64_t count, const Context& context, const Body& body) {
  launch(for_each_kernel<kBlocks, Index, Body>, ceil_div(count, kThreads), kThreads, context,
         static_cast<Index>(count), body);
}

__device__ __forceinline__ int lane() {
  return threadIdx.x % kWarp;
}

__device__ __forceinline__ int warp() {
  return threadIdx.x / kWarp;
}

}  // namespace detops::cuda
