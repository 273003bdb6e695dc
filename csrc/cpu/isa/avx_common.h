// What AVX2 and AVX-512 share: float16 scalars, the fence, and tiles of 8 x 8 in 256-bit registers.
#pragma once

#include <immintrin.h>

#include "cpu/isa/vector_types.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace native {

inline constexpr bool kHasFma = true;
inline constexpr int kTileSize = 8;

DETOPS_INLINE float to_float(Half value) {
  return _cvtsh_ss(value.bits);
}

DETOPS_INLINE Half to_half(float value) {
  return std::bit_cast<Half>(_cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT));
}

DETOPS_INLINE void finish_streaming() {
  _mm_sfence();
}

DETOPS_INLINE __m256 load_row(const float* from) {
  return _mm256_loadu_ps(from);
}

DETOPS_INLINE __m256 load_row(const Half* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}

DETOPS_INLINE __m256 load_row(const BFloat16* from) {
  const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

DETOPS_INLINE __m256 load_row(const uint8_t* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

DETOPS_INLINE __m256 load_row(const int8_t* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}

DETOPS_INLINE __m128i low_halves(__m256i values) {
  return _mm_packus_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
}

DETOPS_INLINE void store_row(float* to, __m256 values) {
  _mm256_storeu_ps(to, values);
}

DETOPS_INLINE void store_row(Half* to, __m256 values) {
  store_bits(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

DETOPS_INLINE void store_row(BFloat16* to, __m256 values) {
  store_bits(to, low_halves(__m256i(bfloat16_bits(values))));
}

DETOPS_INLINE void store_row(Byte auto* to, __m256 values) {
  const __m128i words = low_halves(_mm256_cvttps_epi32(values) & _mm256_set1_epi32(0xff));
  _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}

// to[column * to_stride + row] = from[row * from_stride + column]
template <class From, class To>
DETOPS_INLINE void transpose_tile(const From* from, int64_t from_stride, To* to,
                                  int64_t to_stride) {
  // Crossing the 128-bit halves first lets float32 rows do it while they load.
  __m256 halves[2][4];
  DETOPS_UNROLL
  for (int i = 0; i < 4; ++i) {
    const From* upper = from + i * from_stride;
    const From* lower = upper + 4 * from_stride;
    if constexpr (std::is_same_v<From, float>) {
      halves[0][i] = _mm256_loadu2_m128(lower, upper);
      halves[1][i] = _mm256_loadu2_m128(lower + 4, upper + 4);
    } else {
      const __m256 a = load_row(upper), b = load_row(lower);
      halves[0][i] = _mm256_permute2f128_ps(a, b, 0x20);
      halves[1][i] = _mm256_permute2f128_ps(a, b, 0x31);
    }
  }
  DETOPS_UNROLL
  for (int half = 0; half < 2; ++half) {
    const __m256* r = halves[half];
    const __m256 low01 = _mm256_unpacklo_ps(r[0], r[1]), high01 = _mm256_unpackhi_ps(r[0], r[1]);
    const __m256 low23 = _mm256_unpacklo_ps(r[2], r[3]), high23 = _mm256_unpackhi_ps(r[2], r[3]);
    To* rows = to + 4 * half * to_stride;
    store_row(rows, _mm256_shuffle_ps(low01, low23, 0x44));
    store_row(rows + to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
    store_row(rows + 2 * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
    store_row(rows + 3 * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
  }
}

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
