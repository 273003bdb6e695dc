// Masks and moves of float32 lanes that at::vec lacks, for x86.
#pragma once

#include "cpu/simd.h"

#ifdef DETOPS_X86_SIMD
namespace detops {
inline namespace DETOPS_ISA {

// LaneMask(span)     load touches no memory outside those lanes, and keep replaces the others
// LaneShift(count)   gives the lanes from `count` on of two vectors side by side
// even_lanes         gives every second lane of two vectors side by side

#ifdef CPU_CAPABILITY_AVX512

class LaneMask {
 public:
  LaneMask() = default;
  explicit LaneMask(Span lanes) : bits_((1u << lanes.end) - (1u << lanes.begin)) {}

  DETOPS_INLINE Vec<float> load(const float* from) const {
    return _mm512_maskz_loadu_ps(bits_, from);
  }
  DETOPS_INLINE Vec<float> keep(Vec<float> values, Vec<float> otherwise) const {
    return _mm512_mask_blend_ps(bits_, otherwise, values);
  }

 private:
  __mmask16 bits_;
};

class LaneShift {
 public:
  explicit LaneShift(int count = 0) : sources_(Vec<int32_t>::arange(count, 1)) {}

  DETOPS_INLINE Vec<float> operator()(Vec<float> low, Vec<float> high) const {
    return _mm512_permutex2var_ps(low, sources_, high);
  }

 private:
  __m512i sources_;
};

DETOPS_INLINE Vec<float> even_lanes(Vec<float> low, Vec<float> high) {
  return _mm512_permutex2var_ps(low, Vec<int32_t>::arange(0, 2), high);
}

#else

class LaneMask {
 public:
  LaneMask() = default;
  explicit LaneMask(Span lanes) {
    const auto lane = Vec<float>::arange(0, 1);
    bits_ = (lane >= Vec<float>(lanes.begin)) & (lane < Vec<float>(lanes.end));
  }

  DETOPS_INLINE Vec<float> load(const float* from) const {
    return _mm256_maskload_ps(from, _mm256_castps_si256(bits_));
  }
  DETOPS_INLINE Vec<float> keep(Vec<float> values, Vec<float> otherwise) const {
    return Vec<float>::blendv(otherwise, values, bits_);
  }

 private:
  Vec<float> bits_;
};

class LaneShift {
 public:
  explicit LaneShift(int count = 0)
      : from_high_({0, count}), sources_(Vec<int32_t>::arange(count, 1)) {}

  DETOPS_INLINE Vec<float> operator()(Vec<float> low, Vec<float> high) const {
    return _mm256_permutevar8x32_ps(from_high_.keep(high, low), sources_);
  }

 private:
  LaneMask from_high_;
  __m256i sources_;
};

DETOPS_INLINE Vec<float> even_lanes(Vec<float> low, Vec<float> high) {
  const __m256d pairs = _mm256_castps_pd(_mm256_shuffle_ps(low, high, 0x88));
  return _mm256_castpd_ps(_mm256_permute4x64_pd(pairs, 0xd8));
}

#endif

}  // namespace DETOPS_ISA
}  // namespace detops
#endif
