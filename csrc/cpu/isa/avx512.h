// AVX-512 F, BW, DQ and VL. See Note [Vector vocabulary].
#pragma once

#include "cpu/isa/avx_common.h"

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr Target kTarget = Target::kAvx512;

namespace native {

inline constexpr int kVectorBytes = 64, kRegisters = 32;
inline constexpr int kMaxShiftedLoads = 1;  // a shifted load would straddle two cache lines

template <class T>
using Register = Vector<T, kVectorBytes>;

DETOPS_INLINE __m512 multiply_add(__m512 a, __m512 b, __m512 c) {
  return _mm512_fmadd_ps(a, b, c);
}

DETOPS_INLINE __m512d multiply_add(__m512d a, __m512d b, __m512d c) {
  return _mm512_fmadd_pd(a, b, c);
}

inline constexpr int kPredicates[] = {_CMP_LT_OQ, _CMP_LE_OQ, _CMP_EQ_OQ, _CMP_NEQ_UQ};

template <Predicate kPredicate, class R>
DETOPS_INLINE auto compare(R a, R b) {
  constexpr int kCode = kPredicates[static_cast<int>(kPredicate)];
  if constexpr (sizeof(a[0]) == 4) {
    return _mm512_cmp_ps_mask(a, b, kCode);
  } else {
    return _mm512_cmp_pd_mask(a, b, kCode);
  }
}

DETOPS_INLINE __m512 select(__mmask16 mask, __m512 a, __m512 b) {
  return _mm512_mask_blend_ps(mask, b, a);
}

DETOPS_INLINE __m512d select(__mmask8 mask, __m512d a, __m512d b) {
  return _mm512_mask_blend_pd(mask, b, a);
}

DETOPS_INLINE unsigned lane_bits(unsigned mask) {
  return mask;
}

DETOPS_INLINE uint64_t nonzero_bytes(const uint8_t* from) {
  const __m512i bytes = _mm512_loadu_si512(from);
  return _mm512_test_epi8_mask(bytes, bytes);
}

DETOPS_INLINE __m512 min(__m512 a, __m512 b) {
  return _mm512_min_ps(a, b);
}

DETOPS_INLINE __m512d min(__m512d a, __m512d b) {
  return _mm512_min_pd(a, b);
}

DETOPS_INLINE __m512 max(__m512 a, __m512 b) {
  return _mm512_max_ps(a, b);
}

DETOPS_INLINE __m512d max(__m512d a, __m512d b) {
  return _mm512_max_pd(a, b);
}

DETOPS_INLINE __mmask16 beats(__m512 value, __m512 best) {
  return _mm512_mask_cmp_ps_mask(compare<Predicate::kEqual>(best, best), value, best, _CMP_NLE_UQ);
}

DETOPS_INLINE __mmask8 beats(__m512d value, __m512d best) {
  return _mm512_mask_cmp_pd_mask(compare<Predicate::kEqual>(best, best), value, best, _CMP_NLE_UQ);
}

// The instruction passes on a NaN in `value`, and the mask keeps one in `best`.
DETOPS_INLINE __m512 max_or_nan(__m512 best, __m512 value) {
  return _mm512_mask_max_ps(best, compare<Predicate::kEqual>(best, best), best, value);
}

DETOPS_INLINE __m512d max_or_nan(__m512d best, __m512d value) {
  return _mm512_mask_max_pd(best, compare<Predicate::kEqual>(best, best), best, value);
}

DETOPS_INLINE __m512 widen(const Half* from) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
}

DETOPS_INLINE __m512 widen(const BFloat16* from) {
  const __m256i bits = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits), 16));
}

template <Byte T>
DETOPS_INLINE __m512 widen(const T* from) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return _mm512_cvtepi32_ps(std::is_signed_v<T> ? _mm512_cvtepi8_epi32(bytes)
                                                : _mm512_cvtepu8_epi32(bytes));
}

template <class T>
DETOPS_INLINE __m512i narrow(__m512 low, __m512 high) {
  if constexpr (std::is_same_v<T, Half>) {
    const __m512i first = _mm512_castsi256_si512(_mm512_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
    return _mm512_inserti64x4(first, _mm512_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT), 1);
  } else {
    // Packing interleaves its operands by 64 bits.
    const __m512i packed =
        _mm512_packus_epi32(__m512i(bfloat16_bits(low)), __m512i(bfloat16_bits(high)));
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
  }
}

template <class T, class R>
DETOPS_INLINE void store_first(T* to, R values, int64_t count) {
  _mm512_mask_storeu_epi32(to, (1u << count * sizeof(T) / 4) - 1, __m512i(values));
}

template <class R>
DETOPS_INLINE void stream(void* to, R values) {
  _mm512_stream_si512(static_cast<__m512i*>(to), __m512i(values));
}

class LaneMask {
 public:
  LaneMask() = default;
  explicit LaneMask(Span lanes) : mask_((1u << lanes.end) - (1u << lanes.begin)) {}

  DETOPS_INLINE __m512 load(const float* from) const { return _mm512_maskz_loadu_ps(mask_, from); }
  DETOPS_INLINE __m512 keep(__m512 values, __m512 otherwise) const {
    return select(mask_, values, otherwise);
  }

 private:
  __mmask16 mask_;
};

class LaneShift {
 public:
  explicit LaneShift(int count = 0) : sources_(lane_numbers<int32_t, kVectorBytes>() + count) {}

  DETOPS_INLINE __m512 operator()(__m512 low, __m512 high) const {
    return _mm512_permutex2var_ps(low, __m512i(sources_), high);
  }

 private:
  Register<int32_t> sources_;
};

DETOPS_INLINE __m512 even_lanes(__m512 low, __m512 high) {
  return _mm512_permutex2var_ps(low, __m512i(2 * lane_numbers<int32_t, kVectorBytes>()), high);
}

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
