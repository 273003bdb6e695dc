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

}  // namespace detops
