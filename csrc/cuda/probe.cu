// Asks CUDA whether our kernels can run, before a model depends on them.
#include <algorithm>

#include "cuda/launch.cuh"

namespace detops {
namespace {

// It is compiled for the same architectures as every other kernel.
__global__ void probe_kernel() {}

// Other errors, like a full GPU, may pass. They are left for a launch to report.
const char* text_if_among(cudaError_t status, std::initializer_list<cudaError_t> lasting) {
  if (status == cudaSuccess) return nullptr;
  cudaGetLastError();  // clears it, so that it is not blamed on a later call
  const bool lasts = std::find(lasting.begin(), lasting.end(), status) != lasting.end();
  return lasts ? cudaGetErrorString(status) : nullptr;
}

}  // namespace

const char* cuda_driver_error() {
  int devices;
  return text_if_among(cudaGetDeviceCount(&devices),
                       {cudaErrorInsufficientDriver, cudaErrorNoDevice, cudaErrorStubLibrary,
                        cudaErrorSystemDriverMismatch, cudaErrorCompatNotSupportedOnDevice});
}

const char* cuda_kernel_error() {
  cudaFuncAttributes attributes;
  return text_if_among(cudaFuncGetAttributes(&attributes, probe_kernel),
                       {cudaErrorNoKernelImageForDevice, cudaErrorInvalidDeviceFunction,
                        cudaErrorInvalidPtx, cudaErrorUnsupportedPtxVersion,
                        cudaErrorJitCompilerNotFound, cudaErrorJitCompilationDisabled});
}

}  // namespace detops
