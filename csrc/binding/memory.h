// The memory that kernels write. The tests' emulator has a version of its own.
#pragma once

#include <ATen/core/Tensor.h>

namespace detops {

// Uninitialised, like at::empty.
at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format = at::MemoryFormat::Contiguous);

// A contiguous result that will be mostly zeros. Fresh pages from the system are zero already, so
// if `zeroed` is set, the kernel need write only the other values.
struct Canvas {
  at::Tensor tensor;
  bool zeroed;
};

Canvas allocate_canvas(at::IntArrayRef sizes, const at::TensorOptions& options);

}  // namespace detops
