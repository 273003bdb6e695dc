// The stream and the scratch memory of one task.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <vector>

#include "core/target.h"

namespace detops {

class DeviceContext final : public Context {
 public:
  explicit DeviceContext(at::Device device) : device_(device), guard_(device) {}

  void* stream() const override;
  const int64_t* argsort_rows(Array keys, int64_t rows, int64_t length) override;

 private:
  void* allocate(int64_t bytes) override;

  at::Device device_;
  c10::DeviceGuard guard_;
  std::vector<at::Tensor> held_;
};

}  // namespace detops
