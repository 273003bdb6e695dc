// Picks the kernel that runs a task: CUDA, or the best instruction set of this CPU.
#pragma once

#include <utility>

#include "binding/context.h"
#include "binding/gpu.h"
#include "binding/targets.h"

namespace detops {

// The CPU kernels that this process uses.
Target cpu_target();

// Whether our matrix product was timed against torch's on this instruction set. On the others it is
// correct but may be slower, so torch's is preferred.
inline bool is_timed_for_products(Target target) {
  return target == Target::kAvx2 || target == Target::kAvx512;
}

// Whether this build can run on the device.
bool has_kernels(at::Device device);

// See Note [Tasks]. Without kHasCuda, the task has only CPU kernels, and its tensors must be there.
template <bool kHasCuda = true, class Task>
void run(at::Device device, const Task& task) {
  DeviceContext context(device);
  const Target target = kHasCuda && uses_cuda_kernels(device) ? Target::kCuda : cpu_target();
  const auto run_if_chosen = [&]<Target kTarget>() {
    if constexpr (kHasCuda || kTarget != Target::kCuda) {
      if (target == kTarget) task.template run<kTarget>(context);
    }
  };
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    (run_if_chosen.template operator()<kBuiltTargets[kIndex]>(), ...);
  }(std::make_index_sequence<kBuiltTargets.size()>{});
}

}  // namespace detops
