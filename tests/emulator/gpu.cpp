// Replaces binding/gpu.cpp: CPU tensors go to the CUDA kernels.
#include "binding/gpu.h"

#include "emulator.h"

namespace detops {

bool uses_cuda_kernels(c10::Device) {
  return emulator::takes_cpu_tensors;
}

void* current_stream(c10::Device) {
  return nullptr;
}

const char* gpu_obstacle(c10::Device) {
  return "The emulator takes CPU tensors.";
}

}  // namespace detops
