// Opens the namespace detops::, and answers questions about the library itself.
#include <torch/library.h>

#include <string>

#include "binding/dispatch.h"
#include "binding/host_allocator.h"
#include "detops/detops.h"

namespace detops {

const char* instruction_set() {
  constexpr const char* kNames[] = {"baseline", "AVX2", "AVX-512", "NEON"};
  return kNames[static_cast<int>(cpu_target())];
}

// Python calls this through ctypes and not as an operator, which a tracer would record.
extern "C" DETOPS_EXPORT const char* detops_gpu_obstacle(int index) {
  try {
    return gpu_obstacle({at::kCUDA, static_cast<c10::DeviceIndex>(index)});
  } catch (const std::exception&) {
    return nullptr;  // torch cannot use the GPU either, and says so when it is asked to
  }
}

TORCH_LIBRARY(detops, m) {
  m.def("_instruction_set() -> str", [] { return std::string(instruction_set()); });
  m.def("_has_kernels(Device device) -> bool", has_kernels);
  m.def("_release_idle_blocks() -> int", release_idle_blocks);
}

}  // namespace detops
