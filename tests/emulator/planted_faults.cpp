// A kernel with faults to order, to show that the emulator catches them.
#include <torch/library.h>

#include "binding/context.h"
#include "binding/memory.h"
#include "cuda/launch.cuh"

namespace detops {
namespace {

constexpr int kCount = 64;

enum class Fault { kNone, kMissingBarrier, kDivergentBarrier, kOutOfBounds, kIllegalLaunch };

__global__ void reverse_kernel(Fault fault, int64_t first, int64_t* output) {
  __shared__ int64_t values[kCount];
  const int i = threadIdx.x;
  values[i] = first + i;
  if (fault != Fault::kMissingBarrier && (fault != Fault::kDivergentBarrier || i > 0)) {
    __syncthreads();
  }
  output[i + (fault == Fault::kOutOfBounds)] = values[kCount - 1 - i];
}

// Without a fault: the 64 integers from `first`, backwards.
at::Tensor reverse(int64_t first, int64_t fault_number) {
  const auto fault = static_cast<Fault>(fault_number);
  const at::Tensor output = allocate({kCount}, at::kLong);
  cuda::launch(reverse_kernel, 1, fault == Fault::kIllegalLaunch ? 1025 : kCount,
               DeviceContext(at::kCPU), fault, first, output.data_ptr<int64_t>());
  return output;
}

}  // namespace

TORCH_LIBRARY(detops_emulator, m) {
  m.def("reverse(int first, int fault) -> Tensor", reverse);
  m.def("emulate(bool on) -> ()", [](bool on) { emulator::takes_cpu_tensors = on; });
  m.def("plant_fault(str kernel) -> ()", [](std::string name) { emulator::faulty_kernel = name; });
}

}  // namespace detops
