// Kernel launches. They go through the runtime API, so a plain C++ compiler can read our kernels.
#pragma once

#include <cuda_runtime.h>

#include <cassert>
#include <stdexcept>
#include <string>

#include "core/scalar.h"
#include "core/target.h"

namespace detops::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffu;
inline constexpr int kThreads = 256;

// Per multiprocessor, for a kernel that computes in these types: float64 needs more registers.
template <class... Coord>
inline constexpr int kMinBlocks = ((sizeof(Coord) == 8) || ...) ? 1 : 2;

// One block per job, as far as a grid goes. Kernels that may have more jobs stride over them.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t jobs, int threads, const Context& context,
            const Arguments&... arguments) {
  if (jobs == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(min_of<int64_t>(jobs, INT32_MAX)));
  config.blockDim = dim3(threads);
  config.stream = static_cast<cudaStream_t>(context.stream());
  const cudaError_t status = cudaLaunchKernelEx(&config, kernel, arguments...);
  if (status != cudaSuccess) {
    cudaGetLastError();  // clears it, so that it is not blamed on a later call
    throw std::runtime_error(std::string("detops: a CUDA launch failed: ") +
                             cudaGetErrorString(status));
  }
}

template <class Body>
__global__ void __launch_bounds__(kThreads, 1)
    for_each_kernel(int64_t count, const __grid_constant__ Body body) {
  const int64_t stride = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += stride) body(i);
}

// Calls body(i) on the device for each i in [0, count).
template <class Body>
void for_each(int64_t count, const Context& context, const Body& body) {
  launch(for_each_kernel<Body>, ceil_div(count, kThreads), kThreads, context, count, body);
}

__device__ __forceinline__ int lane() {
  return threadIdx.x % kWarp;
}

__device__ __forceinline__ int warp() {
  return threadIdx.x / kWarp;
}

}  // namespace detops::cuda
