// The memory that kernels write. The tests' emulator has a version of its own.
#pragma once

#include <ATen/core/Tensor.h>

namespace detops {

// Uninitialised, like at::empty.
at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options,
                    at::MemoryFormat format = at::MemoryFormat::Contiguous);

// For a contiguous result that is mostly zeros. Where the system has supplied them, the kernel need
// not touch the pages that stay so.
struct Canvas {
  at::Tensor tensor;
  bool zeroed;
};

Canvas allocate_canvas(at::IntArrayRef sizes, const at::TensorOptions& options);

}  // namespace detops
