#include "binding/device.h"

#include <ATen/Version.h>
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

#include <string>

#include "binding/host_allocator.h"
#include "detops/detops.h"

namespace detops {
namespace {

Target choose_cpu_target() {
  [[maybe_unused]] const std::string capability = at::get_cpu_capability();
#ifdef DETOPS_WITH_AVX512
  if (capability == "AVX512") return Target::kAvx512;
#endif
#ifdef DETOPS_WITH_AVX2
  if (capability == "AVX512" || capability == "AVX2") return Target::kAvx2;
#endif
  return Target::kBaseline;
}

}  // namespace

Target cpu_target() {
  static const Target target = choose_cpu_target();
  return target;
}

bool has_kernels(at::Device device) {
#ifdef DETOPS_WITH_CUDA
  if (device.is_cuda()) return true;
#endif
  return device.is_cpu();
}

const char* instruction_set() {
  constexpr const char* kNames[] = {"baseline", "AVX2", "AVX-512"};
  return kNames[static_cast<int>(cpu_target())];
}

void* DeviceContext::allocate(int64_t bytes) {
  const auto options = at::TensorOptions(device_).dtype(at::kByte);
  return held_.emplace_back(detops::allocate({bytes}, options)).data_ptr();
}

const int64_t* DeviceContext::argsort_rows(Array keys, int64_t rows, int64_t length) {
  const auto options =
      at::TensorOptions(device_).dtype(keys.dtype.bytes == 4 ? at::kInt : at::kLong);
  const at::Tensor order =
      at::from_blob(keys.data, {rows, length}, options).argsort(true, 1, false);
  return held_.emplace_back(order.contiguous()).const_data_ptr<int64_t>();
}

TORCH_LIBRARY(detops, m) {
  m.def("_instruction_set() -> str", [] { return std::string(instruction_set()); });
  m.def("_has_kernels(Device device) -> bool", has_kernels);
  m.def("_release_idle_blocks() -> int", release_idle_blocks);
}

}  // namespace detops
