#include "binding/channels.h"

#include "binding/memory.h"

namespace detops {

at::Tensor as_aligned(const at::Tensor& tensor) {
  const bool on_boundary = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % 16 == 0;
  if (on_boundary && tensor.is_contiguous()) return tensor;
  return allocate(tensor.sizes(), tensor.options()).copy_(tensor);
}

at::Tensor with_padded_channels(const at::Tensor& tensor) {
  const int64_t channels = tensor.size(-1);
  if (channels % kChannelStep == 0) return as_aligned(tensor);
  std::vector<int64_t> sizes = tensor.sizes().vec();
  sizes.back() = padded_count(channels);
  const at::Tensor padded = allocate(sizes, tensor.options()).zero_();
  padded.narrow(-1, 0, channels).copy_(tensor);
  return padded;
}

at::Tensor without_padding(const at::Tensor& tensor, int64_t channels, at::ScalarType type) {
  if (tensor.size(-1) == channels && tensor.scalar_type() == type) return tensor;
  const at::Tensor wanted = tensor.narrow(-1, 0, channels);
  return allocate(wanted.sizes(), tensor.options().dtype(type)).copy_(wanted);
}

}  // namespace detops
