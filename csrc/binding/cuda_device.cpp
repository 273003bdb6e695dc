// The binding's only contact with CUDA. The tests' emulator replaces this file.
#include "binding/device.h"

#ifdef DETOPS_WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

namespace detops {

#ifdef DETOPS_WITH_CUDA

bool uses_cuda_kernels(at::Device device) {
  return device.is_cuda();
}

void* current_stream(at::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
}

#else

bool uses_cuda_kernels(at::Device device) {
  TORCH_CHECK(!device.is_cuda(),
              "detops was built without CUDA, but got a CUDA tensor. Install the CUDA toolkit "
              "that matches torch.version.cuda, then rebuild from detops' source with: "
              "DETOPS_CUDA=1 pip install --force-reinstall --no-deps --no-cache-dir .");
  return false;
}

void* current_stream(at::Device) {
  return nullptr;
}

#endif

at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format) {
  return empty_with_huge_pages(sizes, options, format);
}

}  // namespace detops
