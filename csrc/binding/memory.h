// The memory that kernels write. The tests' emulator has a version of its own.
#pragma once

#include <ATen/core/Tensor.h>

namespace detops {

// Uninitialised, like at::empty.
at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format = at::MemoryFormat::Contiguous);

}  // namespace detops
