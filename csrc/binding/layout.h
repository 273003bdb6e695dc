// Brings maps into the layout that a kernel wants.
#pragma once

#include <ATen/core/Tensor.h>

namespace detops {

// Floating-point `maps` as a dense tensor of this dtype and format, copied only if need be.
at::Tensor in_format(const at::Tensor& maps, at::ScalarType type, at::MemoryFormat format);

}  // namespace detops
