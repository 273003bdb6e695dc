// The two 16-bit floating-point types, with torch's layout. They only store: arithmetic is float32.
// Conversions round to nearest even. CPU kernels have faster ones; see convert in cpu/vec.h.
#pragma once

#include <bit>
#include <cstdint>

#include "core/macros.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace detops {

struct Half {
  uint16_t bits;

  Half() = default;

#ifdef __CUDA_ARCH__
  DETOPS_INLINE Half(float value) : bits(__half_as_ushort(__float2half_rn(value))) {}
  DETOPS_INLINE operator float() const { return __half2float(__ushort_as_half(bits)); }
#else
  DETOPS_INLINE Half(float value) {
    const auto wide = std::bit_cast<uint32_t>(value), magnitude = wide & 0x7fffffff;
    // Adding one half makes the hardware round at the last bit of a subnormal.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
    const uint32_t normal = (magnitude - kBiasDifference + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
    const uint32_t overflowed = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    bits = (wide >> 16 & 0x8000) | (magnitude < 0x47800000 ? finite : overflowed);
  }

  DETOPS_INLINE operator float() const {
    const int32_t magnitude = bits & 0x7fff;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + kBiasDifference * (magnitude < 0x7c00 ? 1 : 2);
    return std::bit_cast<float>((bits & 0x8000u) << 16 | (magnitude < 0x400 ? subnormal : normal));
  }

 private:
  static constexpr uint32_t kBiasDifference = (127 - 15) << 23;
#endif
};

struct BFloat16 {
  static constexpr uint16_t kNaNBits = 0x7fc0;

  uint16_t bits;

  BFloat16() = default;

  // A NaN is replaced, since the carry of rounding could turn it into a number.
  DETOPS_INLINE BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = value == value ? (wide + 0x7fff + (wide >> 16 & 1)) >> 16 : kNaNBits;
  }

  DETOPS_INLINE operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace detops
