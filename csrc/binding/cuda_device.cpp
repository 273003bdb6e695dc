// The binding's only contact with CUDA. The tests' emulator replaces this file.
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "binding/device.h"
#include "binding/host_allocator.h"

#ifdef DETOPS_WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

namespace detops {

bool uses_cuda_kernels(at::Device device) {
  return device.is_cuda();
}

void* current_stream([[maybe_unused]] at::Device device) {
#ifdef DETOPS_WITH_CUDA
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
#else
  return nullptr;
#endif
}

at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format) {
  if (!options.device().is_cpu()) return at::empty(sizes, options, format);
  return at::detail::empty_generic(sizes, host_allocator(),
                                   c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   options.dtype().toScalarType(), format);
}

}  // namespace detops
