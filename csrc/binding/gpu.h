// The binding's only contact with CUDA. It goes through c10's device interface, so one binding
// serves the CPU and CUDA builds of torch. The tests' emulator has a version of its own.
#pragma once

#include <c10/core/Device.h>

namespace detops {

bool uses_cuda_kernels(c10::Device device);

// The cudaStream_t that torch is launching on.
void* current_stream(c10::Device device);

// Why our kernels cannot run on this GPU, and what to do about it. Null if they can.
const char* gpu_obstacle(c10::Device device);

}  // namespace detops
