#include "binding/memory.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "binding/host_allocator.h"

namespace detops {

at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format) {
  if (!options.device().is_cpu()) return at::empty(sizes, options, format);
  return at::detail::empty_generic(sizes, host_allocator(),
                                   c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   options.dtype().toScalarType(), format);
}

Canvas allocate_canvas(at::IntArrayRef sizes, const at::TensorOptions& options) {
  if (!options.device().is_cpu()) return {allocate(sizes, options), false};
  const size_t bytes =
      at::detail::computeStorageNbytesContiguous(sizes, options.dtype().itemsize());
  auto [memory, zeroed] = allocate_untouched(bytes);
  const at::Storage storage({}, static_cast<int64_t>(bytes), std::move(memory), host_allocator(),
                            /*resizable=*/true);
  return {allocate({0}, options).set_(storage, 0, sizes), zeroed};
}

}  // namespace detops
