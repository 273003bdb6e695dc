// From tensors to the views that kernels take.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "core/maps.h"

namespace detops {

// Empty for complex, quantized, boolean and 8-bit float types.
std::optional<DType> dtype_of(at::ScalarType type);

// The tensor must outlive the view, and be contiguous unless a task takes its strides too. Kernels
// see bool as bytes of 0 and 1.
Array array_of(const at::Tensor& tensor);

Maps maps_of(const at::Tensor& tensor);
Pyramid pyramid_of(at::TensorList levels);

// Contiguous, in the dtype of geometry: float64 stays, and all else becomes float32.
at::Tensor as_geometry(const at::Tensor& boxes);

// float64 for float64, and otherwise float32.
at::ScalarType acc_type(const at::Tensor& tensor);
at::ScalarType acc_type(const at::Tensor& a, const at::Tensor& b);

// Both return views of the same memory. to_nhwc hides that from autograd, which would otherwise
// forbid changing an operator's result in place.
at::Tensor to_nchw(const at::Tensor& nhwc);
at::Tensor to_nhwc(const at::Tensor& nchw);

// The memory format that results inherit. Mirrored by is_channels_last in Python.
at::MemoryFormat format_of(const at::Tensor& maps);

at::MemoryFormat format_if(bool channels_last);

// `maps` itself if it is dense in either format, and otherwise a contiguous copy.
at::Tensor as_dense(const at::Tensor& maps);

}  // namespace detops
