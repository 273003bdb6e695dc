// Eight-float rows in AVX registers: conversion on load and store, and the 8 x 8 transpose.
#pragma once

#include "cpu/simd.h"

#ifdef DETOPS_X86_SIMD
namespace detops {
inline namespace DETOPS_ISA {

DETOPS_INLINE __m256 load8(const float* from) {
  return _mm256_loadu_ps(from);
}

DETOPS_INLINE __m256 load8(const Half* from) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
}

DETOPS_INLINE __m256 load8(const BFloat16* from) {
  const __m128i bits = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
}

DETOPS_INLINE __m256 load8(const uint8_t* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
}

DETOPS_INLINE __m256 load8(const int8_t* from) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
}

DETOPS_INLINE __m128i narrow_to_16_bits(__m256i values) {
  return _mm_packus_epi32(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1));
}

DETOPS_INLINE void store8(float* to, __m256 values) {
  _mm256_storeu_ps(to, values);
}

DETOPS_INLINE void store8(Half* to, __m256 values) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

// Rounds to nearest even. A NaN is replaced, since the carry could turn it into a number.
DETOPS_INLINE void store8(BFloat16* to, __m256 values) {
  const __m256 is_nan = _mm256_cmp_ps(values, values, _CMP_UNORD_Q);
  const __m256i bits =
      _mm256_castps_si256(_mm256_blendv_ps(values, _mm256_set1_ps(kNaN<float>), is_nan));
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_add_epi32(_mm256_add_epi32(bits, odd), _mm256_set1_epi32(0x7fff));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                   narrow_to_16_bits(_mm256_srli_epi32(rounded, 16)));
}

template <class Byte>
  requires(sizeof(Byte) == 1)
DETOPS_INLINE void store8(Byte* to, __m256 values) {
  const __m256i low_bytes = _mm256_and_si256(_mm256_cvttps_epi32(values), _mm256_set1_epi32(0xff));
  const __m128i words = narrow_to_16_bits(low_bytes);
  _mm_storeu_si64(to, _mm_packus_epi16(words, words));
}

// to[column * to_stride + row] = from[row * from_stride + column]
template <class From, class To>
DETOPS_INLINE void transpose_8x8(const From* from, int64_t from_stride, To* to, int64_t to_stride) {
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
      const __m256 a = load8(upper), b = load8(lower);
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
    store8(rows, _mm256_shuffle_ps(low01, low23, 0x44));
    store8(rows + to_stride, _mm256_shuffle_ps(low01, low23, 0xee));
    store8(rows + 2 * to_stride, _mm256_shuffle_ps(high01, high23, 0x44));
    store8(rows + 3 * to_stride, _mm256_shuffle_ps(high01, high23, 0xee));
  }
}

}  // namespace DETOPS_ISA
}  // namespace detops
#endif
