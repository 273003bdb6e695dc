#include "binding/context.h"

#include <ATen/ops/from_blob.h>

#include "binding/gpu.h"
#include "binding/memory.h"

namespace detops {

void* DeviceContext::stream() const {
  return current_stream(device_);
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

}  // namespace detops
