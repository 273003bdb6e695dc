// AVX2, with FMA and F16C. See Note [Vector vocabulary].
#pragma once

#include "cpu/isa/avx_common.h"
#include "cpu/isa/vector_masks.h"

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr Target kTarget = Target::kAvx2;

namespace native {

inline constexpr int kVectorBytes = 32, kRegisters = 16;
inline constexpr int kMaxShiftedLoads = 5;

template <class T>
using Register = Vector<T, kVectorBytes>;

DETOPS_INLINE __m256 multiply_add(__m256 a, __m256 b, __m256 c) {
  return _mm256_fmadd_ps(a, b, c);
}

DETOPS_INLINE __m256d multiply_add(__m256d a, __m256d b, __m256d c) {
  return _mm256_fmadd_pd(a, b, c);
}

template <class Mask, class R>
DETOPS_INLINE R select(Mask mask, R a, R b) {
  if constexpr (sizeof(a[0]) == 4) {
    return _mm256_blendv_ps(b, a, __m256(mask));
  } else {
    return R(_mm256_blendv_pd(__m256d(b), __m256d(a), __m256d(mask)));
  }
}

template <class Mask>
DETOPS_INLINE unsigned lane_bits(Mask mask) {
  return sizeof(mask[0]) == 4 ? _mm256_movemask_ps(__m256(mask))
                              : _mm256_movemask_pd(__m256d(mask));
}

DETOPS_INLINE uint64_t nonzero_bytes(const uint8_t* from) {
  const auto zeros = [&](int first) -> uint64_t {
    const __m256i flags = _mm256_cmpeq_epi8(load_bits<__m256i>(from + first), __m256i{});
    return static_cast<uint32_t>(_mm256_movemask_epi8(flags));
  };
  return ~(zeros(0) | zeros(32) << 32);
}

DETOPS_INLINE __m256 min(__m256 a, __m256 b) {
  return _mm256_min_ps(a, b);
}

DETOPS_INLINE __m256d min(__m256d a, __m256d b) {
  return _mm256_min_pd(a, b);
}

DETOPS_INLINE __m256 max(__m256 a, __m256 b) {
  return _mm256_max_ps(a, b);
}

DETOPS_INLINE __m256d max(__m256d a, __m256d b) {
  return _mm256_max_pd(a, b);
}

// A true lane of a mask has every bit set, which is a NaN.
DETOPS_INLINE __m256 max_or_nan(__m256 best, __m256 value) {
  return _mm256_or_ps(max(best, value), _mm256_cmp_ps(best, value, _CMP_UNORD_Q));
}

DETOPS_INLINE __m256d max_or_nan(__m256d best, __m256d value) {
  return _mm256_or_pd(max(best, value), _mm256_cmp_pd(best, value, _CMP_UNORD_Q));
}

template <class T>
DETOPS_INLINE auto widen(const T* from) -> decltype(load_row(from)) {
  return load_row(from);
}

template <class T>
DETOPS_INLINE __m256i narrow(__m256 low, __m256 high) {
  if constexpr (std::is_same_v<T, Half>) {
    return _mm256_set_m128i(_mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT),
                            _mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT));
  } else {
    // Packing interleaves its operands by 64 bits.
    const __m256i packed =
        _mm256_packus_epi32(__m256i(bfloat16_bits(low)), __m256i(bfloat16_bits(high)));
    return _mm256_permute4x64_epi64(packed, 0xd8);
  }
}

template <class R>
DETOPS_INLINE void stream(void* to, R values) {
  _mm256_stream_si256(static_cast<__m256i*>(to), __m256i(values));
}

class LaneMask {
 public:
  LaneMask() = default;
  explicit LaneMask(Span lanes) {
    const auto lane = lane_numbers<int32_t, kVectorBytes>();
    mask_ = (lane >= lanes.begin) & (lane < lanes.end);
  }

  DETOPS_INLINE __m256 load(const float* from) const {
    return _mm256_maskload_ps(from, __m256i(mask_));
  }
  DETOPS_INLINE __m256 keep(__m256 values, __m256 otherwise) const {
    return select(mask_, values, otherwise);
  }

 private:
  Register<int32_t> mask_;
};

class LaneShift {
 public:
  explicit LaneShift(int count = 0)
      : from_high_({0, count}), sources_(lane_numbers<int32_t, kVectorBytes>() + count) {}

  DETOPS_INLINE __m256 operator()(__m256 low, __m256 high) const {
    return _mm256_permutevar8x32_ps(from_high_.keep(high, low), __m256i(sources_));
  }

 private:
  LaneMask from_high_;
  Register<int32_t> sources_;
};

DETOPS_INLINE __m256 even_lanes(__m256 low, __m256 high) {
  const __m256d pairs = _mm256_castps_pd(_mm256_shuffle_ps(low, high, 0x88));
  return _mm256_castpd_ps(_mm256_permute4x64_pd(pairs, 0xd8));
}

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
