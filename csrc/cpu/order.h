// The order of core/maximum.h, on vectors and blocks.
#pragma once

#include <array>

#include "core/maximum.h"
#include "cpu/simd.h"

namespace detops {

template <class T>
struct Order<Vec<T>> {
  using Lane = T;
  using V = Vec<T>;

  static DETOPS_INLINE auto beats(V value, V best) {
#ifdef CPU_CAPABILITY_AVX512
    // at::vec would widen each mask to a vector and back.
    if constexpr (std::is_same_v<T, float>) {
      return _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(best, best, _CMP_ORD_Q), value, best,
                                     _CMP_NLE_UQ);
    } else
#endif
      return ((value > best) | (value != value)) & (best == best);
  }

  static DETOPS_INLINE V choose(V first, V a, V b) { return V::blendv(b, a, first); }
#ifdef CPU_CAPABILITY_AVX512
  static DETOPS_INLINE V choose(__mmask16 first, V a, V b) {
    return _mm512_mask_blend_ps(first, b, a);
  }
#endif

  static DETOPS_INLINE V max(V best, V value) {
#ifdef CPU_CAPABILITY_AVX512
    // The instruction gives its second operand if either is NaN.
    if constexpr (std::is_same_v<T, float>) {
      return _mm512_mask_max_ps(best, _mm512_cmp_ps_mask(best, best, _CMP_ORD_Q), best, value);
    }
#endif
    return at::vec::maximum(best, value);
  }
};

template <class T>
struct Order<Block<T>> {
  using Lane = T;
  using B = Block<T>;
  using Part = Order<Vec<T>>;
  using Mask = std::array<decltype(Part::beats({}, {})), B::kVectors>;

  static DETOPS_INLINE Mask beats(const B& value, const B& best) {
    Mask mask;
    DETOPS_UNROLL
    for (int i = 0; i < B::kVectors; ++i) mask[i] = Part::beats(value.part[i], best.part[i]);
    return mask;
  }
  static DETOPS_INLINE B choose(const Mask& first, const B& a, const B& b) {
    return B::generate([&](int i) { return Part::choose(first[i], a.part[i], b.part[i]); });
  }
  static DETOPS_INLINE B max(const B& best, const B& value) {
    return B::generate([&](int i) { return Part::max(best.part[i], value.part[i]); });
  }
};

inline namespace DETOPS_ISA {

// One pass in the order of memory, which also lets the hardware fetch ahead.
template <class L>
bool has_nan(const L* values, int64_t count) {
  if constexpr (std::is_integral_v<L>) {
    return false;
  } else {
    // Only NaN makes a sum of magnitudes NaN.
    Block<L> sums(0);
    int64_t i = 0;
    for (; i + kLanes<Block<L>> <= count; i += kLanes<Block<L>>) {
      const auto next = load<Block<L>>(values + i);
      sums = Block<L>::generate([&](int k) { return sums.part[k] + next.part[k].abs(); });
    }
    bool found = false;
    for (const Vec<L>& sum : sums.part) found |= true_lanes(sum != sum) != 0;
    for (; i < count; ++i) found |= values[i] != values[i];
    return found;
  }
}

}  // namespace DETOPS_ISA
}  // namespace detops
