#include "binding/dispatch.h"

#include <ATen/Version.h>

#include <string>

namespace detops {
namespace {

// Follows torch, so that ATEN_CPU_CAPABILITY applies to us too.
Target choose_cpu_target() {
  const std::string capability = at::get_cpu_capability();
  const bool has_avx512 = capability == "AVX512", has_avx2 = has_avx512 || capability == "AVX2";
  if (has_avx512 && is_built(Target::kAvx512)) return Target::kAvx512;
  if (has_avx2 && is_built(Target::kAvx2)) return Target::kAvx2;
  return kBuiltTargets.front();
}

}  // namespace

Target cpu_target() {
  static const Target target = choose_cpu_target();
  return target;
}

bool has_kernels(at::Device device) {
  return device.is_cpu() || (device.is_cuda() && !gpu_obstacle(device));
}

}  // namespace detops
