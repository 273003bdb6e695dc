#include "binding/context.h"

#include <algorithm>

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
  // A view of the scratch tensor. at::from_blob would ask the driver whose pointer this is.
  const auto bytes =
      std::ranges::find(held_, keys.data, [](auto& held) { return held.data_ptr(); });
  TORCH_INTERNAL_ASSERT(bytes != held_.end());
  const at::Tensor order = bytes->view(keys.dtype.bytes == 4 ? at::kInt : at::kLong)
                               .view({rows, length})
                               .argsort(true, 1, false);
  return held_.emplace_back(order.contiguous()).const_data_ptr<int64_t>();
}

}  // namespace detops
