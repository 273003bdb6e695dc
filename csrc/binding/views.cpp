#include "binding/views.h"

#include <ATen/core/LegacyTypeDispatch.h>

namespace detops {

std::optional<DType> dtype_of(at::ScalarType type) {
  const auto bytes = static_cast<uint8_t>(c10::elementSize(type));
  if (type == at::kBFloat16) return kDType<BFloat16>;
  if (type == at::kFloat || type == at::kDouble || type == at::kHalf) {
    return DType{DType::kFloat, bytes};
  }
  if (!c10::isIntegralType(type, /*includeBool=*/false)) return std::nullopt;
  return DType{c10::isSignedType(type) ? DType::kSigned : DType::kUnsigned, bytes};
}

Array array_of(const at::Tensor& tensor) {
  const at::ScalarType type = tensor.scalar_type() == at::kBool ? at::kByte : tensor.scalar_type();
  // const_data_ptr, because asking for a mutable pointer would copy a copy-on-write input.
  return {const_cast<void*>(tensor.const_data_ptr()), dtype_of(type).value()};
}

Maps maps_of(const at::Tensor& tensor) {
  const auto [data, dtype] = array_of(tensor);
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  return {.data = data,
          .dtype = dtype,
          .batch = sizes[0],
          .channels = sizes[1],
          .height = static_cast<int>(sizes[2]),
          .width = static_cast<int>(sizes[3]),
          .image_stride = strides[0],
          .channel_stride = strides[1],
          .row_stride = strides[2],
          .pixel_stride = strides[3]};
}

Pyramid pyramid_of(at::TensorList levels) {
  Pyramid pyramid{};
  for (const at::Tensor& level : levels) pyramid.level[pyramid.levels++] = maps_of(level);
  return pyramid;
}

at::ScalarType acc_type(const at::Tensor& tensor) {
  return tensor.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

at::ScalarType acc_type(const at::Tensor& a, const at::Tensor& b) {
  return c10::promoteTypes(acc_type(a), acc_type(b));
}

at::Tensor as_geometry(const at::Tensor& boxes) {
  return boxes.to(acc_type(boxes)).contiguous();
}

at::Tensor to_nchw(const at::Tensor& nhwc) {
  return nhwc.permute({0, 3, 1, 2});
}

at::Tensor to_nhwc(const at::Tensor& nchw) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  return nchw.permute({0, 2, 3, 1});
}

at::MemoryFormat format_if(bool channels_last) {
  return channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
}

at::MemoryFormat format_of(const at::Tensor& maps) {
  return format_if(maps.stride(1) == 1 && maps.stride(-1) > 1);
}

at::Tensor as_dense(const at::Tensor& maps) {
  return maps.is_contiguous(at::MemoryFormat::ChannelsLast) ? maps : maps.contiguous();
}

}  // namespace detops
