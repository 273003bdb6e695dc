// Advanced SIMD, which every 64-bit Arm CPU has. See Note [Vector vocabulary].
#pragma once

#include <arm_neon.h>

#include "cpu/isa/vector_128.h"

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr Target kTarget = Target::kNeon;

namespace native {

inline constexpr int kRegisters = 32;
inline constexpr bool kHasFma = true;

template <class R>
DETOPS_INLINE R multiply_add(R a, R b, R c) {
  if constexpr (sizeof(a[0]) == 4) {
    return vfmaq_f32(c, a, b);
  } else {
    return vfmaq_f64(c, a, b);
  }
}

template <class Mask>
DETOPS_INLINE unsigned lane_bits(Mask mask) {
  if constexpr (sizeof(mask[0]) == 4) {
    return vaddvq_u32(uint32x4_t(mask) & uint32x4_t{1, 2, 4, 8});
  } else {
    return vaddvq_u64(uint64x2_t(mask) & uint64x2_t{1, 2});
  }
}

// FMAX passes on a NaN in either operand.
template <class R>
DETOPS_INLINE R max_or_nan(R best, R value) {
  if constexpr (sizeof(best[0]) == 4) {
    return vmaxq_f32(best, value);
  } else {
    return vmaxq_f64(best, value);
  }
}

DETOPS_INLINE float to_float(Half value) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(value.bits)))[0];
}

DETOPS_INLINE Half to_half(float value) {
  return std::bit_cast<Half>(
      vget_lane_u16(vreinterpret_u16_f16(vcvt_f16_f32(vdupq_n_f32(value))), 0));
}

DETOPS_INLINE float32x4_t widen(const float* from) {
  return vld1q_f32(from);
}

DETOPS_INLINE float32x4_t widen(const Half* from) {
  return vcvt_f32_f16(vreinterpret_f16_u16(load_bits<uint16x4_t>(from)));
}

DETOPS_INLINE float32x4_t widen(const BFloat16* from) {
  return vreinterpretq_f32_u32(vshll_n_u16(load_bits<uint16x4_t>(from), 16));
}

DETOPS_INLINE float32x4_t widen(const uint8_t* from) {
  const uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(load_bits<uint32_t>(from)));
  return vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))));
}

DETOPS_INLINE float32x4_t widen(const int8_t* from) {
  const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(load_bits<uint32_t>(from)));
  return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))));
}

template <class T>
DETOPS_INLINE uint16x4_t narrow(float32x4_t values) {
  if constexpr (std::is_same_v<T, Half>) {
    return vreinterpret_u16_f16(vcvt_f16_f32(values));
  } else {
    return vmovn_u32(uint32x4_t(bfloat16_bits(values)));
  }
}

template <class T>
DETOPS_INLINE uint16x8_t narrow(float32x4_t low, float32x4_t high) {
  return vcombine_u16(narrow<T>(low), narrow<T>(high));
}

class LaneShift {
 public:
  explicit LaneShift(int count = 0)
      : sources_(lane_numbers<uint8_t, kVectorBytes>() + static_cast<uint8_t>(4 * count)) {}

  DETOPS_INLINE float32x4_t operator()(float32x4_t low, float32x4_t high) const {
    const uint8x16x2_t table{{vreinterpretq_u8_f32(low), vreinterpretq_u8_f32(high)}};
    return vreinterpretq_f32_u8(vqtbl2q_u8(table, sources_));
  }

 private:
  Register<uint8_t> sources_;
};

DETOPS_INLINE float32x4_t even_lanes(float32x4_t low, float32x4_t high) {
  return vuzp1q_f32(low, high);
}

template <class T>
DETOPS_INLINE auto load_row(const T* from) -> decltype(widen(from)) {
  return widen(from);
}

template <class T>
DETOPS_INLINE void store_row(T* to, float32x4_t values) {
  if constexpr (sizeof(T) == 4) {
    vst1q_f32(to, values);
  } else if constexpr (sizeof(T) == 2) {
    store_bits(to, narrow<T>(values));
  } else {
    const int16x4_t words = vmovn_s32(vcvtq_s32_f32(values));
    store_bits(to, vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(words, words))), 0));
  }
}

// to[column * to_stride + row] = from[row * from_stride + column]
template <class From, class To>
DETOPS_INLINE void transpose_tile(const From* from, int64_t from_stride, To* to,
                                  int64_t to_stride) {
  const auto row = [&](int i) { return load_row(from + i * from_stride); };
  const float32x4x2_t even = vzipq_f32(row(0), row(2)), odd = vzipq_f32(row(1), row(3));
  DETOPS_UNROLL
  for (int half = 0; half < 2; ++half) {
    store_row(to + 2 * half * to_stride, vzip1q_f32(even.val[half], odd.val[half]));
    store_row(to + (2 * half + 1) * to_stride, vzip2q_f32(even.val[half], odd.val[half]));
  }
}

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
