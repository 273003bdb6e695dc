#include "binding/gpu.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/DeviceGuard.h>

#include <array>
#include <atomic>
#include <string>

#include "binding/targets.h"

namespace detops {
namespace {

std::string obstacle_to_every_gpu() {
  if (at::detail::getCUDAHooks().hasROCM()) return "detops has no kernels for ROCm.";
  if constexpr (is_built(Target::kCuda)) {
    const char* error = cuda_driver_error();
    if (!error) return "";
    return c10::str("The NVIDIA driver is missing, or older than detops' CUDA (", error,
                    "). Update it, or rebuild detops with the toolkit of torch.version.cuda.");
  }
  return "detops was built without CUDA. For an NVIDIA GPU, install its release wheel, or the CUDA "
         "toolkit and then, from its source: DETOPS_CUDA=1 pip install --force-reinstall "
         "--no-deps --no-cache-dir .";
}

std::string obstacle_to([[maybe_unused]] c10::Device gpu) {
  if constexpr (is_built(Target::kCuda)) {
    const c10::DeviceGuard guard(gpu);
    if (const char* error = cuda_kernel_error()) {
      return c10::str("This build of detops cannot run on this GPU (", error,
                      "). Rebuild it on this machine, with TORCH_CUDA_ARCH_LIST unset.");
    }
  }
  return "";
}

}  // namespace

bool uses_cuda_kernels(c10::Device device) {
  return device.is_cuda();
}

void* current_stream(c10::Device device) {
  return c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();
}

const char* gpu_obstacle(c10::Device device) {
  static const std::string general = obstacle_to_every_gpu();
  if (!general.empty()) return general.c_str();
  if (!device.has_index()) device = c10::impl::getDeviceGuardImpl(device.type())->getDevice();

  // Every call asks, so each GPU's answer is kept for good, and read without a lock.
  constexpr int kMaxGpus = 1 + std::numeric_limits<c10::DeviceIndex>::max();
  static std::array<std::atomic<const std::string*>, kMaxGpus> answers;
  auto& known = answers[device.index()];
  if (!known) known = new std::string(obstacle_to(device));
  return known.load()->empty() ? nullptr : known.load()->c_str();
}

}  // namespace detops
