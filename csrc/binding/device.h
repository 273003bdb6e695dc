// Where a task runs, and the memory it writes.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <vector>

#include "core/target.h"

namespace detops {

// The CPU kernels that this process uses.
Target cpu_target();

// Whether this build has kernels for the device.
bool has_kernels(at::Device device);

// These three are all that a build without CUDA, or with the tests' emulator, does differently.
// See cuda_device.cpp.
bool uses_cuda_kernels(at::Device device);
void* current_stream(at::Device device);
at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format = at::MemoryFormat::Contiguous);

class DeviceContext final : public Context {
 public:
  explicit DeviceContext(at::Device device) : device_(device), guard_(device) {}

  void* stream() const override { return current_stream(device_); }
  const int64_t* argsort_rows(Array keys, int64_t rows, int64_t length) override;

 private:
  void* allocate(int64_t bytes) override;

  at::Device device_;
  c10::DeviceGuard guard_;
  std::vector<at::Tensor> held_;
};

// See Note [Tasks].
template <class Task>
void run(at::Device device, const Task& task) {
  DeviceContext context(device);
  switch (uses_cuda_kernels(device) ? Target::kCuda : cpu_target()) {
#ifdef DETOPS_WITH_CUDA
    case Target::kCuda:
      return task.template run<Target::kCuda>(context);
#endif
#ifdef DETOPS_WITH_AVX512
    case Target::kAvx512:
      return task.template run<Target::kAvx512>(context);
#endif
#ifdef DETOPS_WITH_AVX2
    case Target::kAvx2:
      return task.template run<Target::kAvx2>(context);
#endif
    default:
      return task.template run<Target::kBaseline>(context);
  }
}

}  // namespace detops
