// One vocabulary for three widths of arithmetic: a scalar, a Vec, and a Block of channels.
// Kernels are written once against it, and call whichever they are given a Pack.
#pragma once

#include <ATen/cpu/vec/functional.h>
#include <ATen/cpu/vec/vec.h>

#include <bit>
#include <type_traits>

#include "core/dtype.h"
#include "cpu/isa.h"

#if defined(CPU_CAPABILITY_AVX2) || defined(CPU_CAPABILITY_AVX512)
#define DETOPS_X86_SIMD 1
#endif

namespace detops {
inline namespace DETOPS_ISA {

template <class T>
using Vec = at::vec::Vectorized<T>;

// Two cache lines of channels: enough independent sums to hide the latency of a multiply-add.
template <class T>
struct Block {
  static constexpr int kVectors = 2 * kCacheLine / sizeof(Vec<T>);

  Vec<T> part[kVectors];

  Block() = default;

  DETOPS_INLINE explicit Block(T value) {
    DETOPS_UNROLL
    for (int i = 0; i < kVectors; ++i) part[i] = Vec<T>(value);
  }

  template <class Make>
  static DETOPS_INLINE Block generate(Make make) {
    Block block;
    DETOPS_UNROLL
    for (int i = 0; i < kVectors; ++i) block.part[i] = make(i);
    return block;
  }

  DETOPS_INLINE Block operator+(const Block& other) const {
    return generate([&](int i) { return part[i] + other.part[i]; });
  }

  DETOPS_INLINE Block operator*(const Block& other) const {
    return generate([&](int i) { return part[i] * other.part[i]; });
  }
};

template <class Pack>
struct PackTraits {
  using Lane = Pack;
};

template <class T>
struct PackTraits<Vec<T>> {
  using Lane = T;
};

template <class T>
struct PackTraits<Block<T>> {
  using Lane = T;
};

template <class Pack>
using Lane = typename PackTraits<Pack>::Lane;

template <class Pack>
inline constexpr int kLanes = sizeof(Pack) / sizeof(Lane<Pack>);

template <class Pack>
concept Scalar = std::is_same_v<Pack, Lane<Pack>>;

#if defined(CPU_CAPABILITY_AVX512)
template <class Byte>
DETOPS_INLINE Vec<float> widen_bytes(const Byte* from) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return _mm512_cvtepi32_ps(std::is_signed_v<Byte> ? _mm512_cvtepi8_epi32(bytes)
                                                   : _mm512_cvtepu8_epi32(bytes));
}
#elif defined(CPU_CAPABILITY_AVX2)
template <class Byte>
DETOPS_INLINE Vec<float> widen_bytes(const Byte* from) {
  const __m128i bytes = _mm_loadu_si64(from);
  return _mm256_cvtepi32_ps(std::is_signed_v<Byte> ? _mm256_cvtepi8_epi32(bytes)
                                                   : _mm256_cvtepu8_epi32(bytes));
}
#endif

// Reads kLanes<Pack> values and converts them to the pack's type.
template <class Pack, class T>
DETOPS_INLINE Pack load(const T* from) {
  using L = Lane<Pack>;
  if constexpr (Scalar<Pack>) {
    return static_cast<L>(*from);
  } else if constexpr (std::is_same_v<Pack, Block<L>>) {
    return Pack::generate([&](int i) { return load<Vec<L>>(from + i * kLanes<Vec<L>>); });
  } else if constexpr (std::is_same_v<T, L>) {
    return Pack::loadu(from);
  } else if constexpr (std::is_same_v<L, float> && !std::is_arithmetic_v<T>) {
    Pack widened;
    at::vec::load_to_float(from, widened);
    return widened;
#ifdef DETOPS_X86_SIMD
  } else if constexpr (std::is_same_v<L, float> && sizeof(T) == 1) {
    return widen_bytes(from);
#endif
  } else {
    L widened[kLanes<Pack>];
    for (int i = 0; i < kLanes<Pack>; ++i) widened[i] = static_cast<L>(from[i]);
    return Pack::loadu(widened);
  }
}

template <class Pack>
DETOPS_INLINE void store(Lane<Pack>* to, const Pack& values) {
  using L = Lane<Pack>;
  if constexpr (Scalar<Pack>) {
    *to = values;
  } else if constexpr (std::is_same_v<Pack, Block<L>>) {
    DETOPS_UNROLL
    for (int i = 0; i < Pack::kVectors; ++i) values.part[i].store(to + i * kLanes<Vec<L>>);
  } else {
    values.store(to);
  }
}

// Starts to fetch a Pack into the outer caches. `from` need not be valid.
template <class Pack>
DETOPS_INLINE void prefetch(const Lane<Pack>* from) {
  DETOPS_UNROLL
  for (size_t byte = 0; byte < sizeof(Pack); byte += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(from) + byte, 0, 2);
  }
}

// Rounds to T. With `stream`, which needs `to` on a cache line, it goes past the caches.
template <class T, class L>
DETOPS_INLINE void store_as(T* to, const Block<L>& values, [[maybe_unused]] bool stream) {
  constexpr int kStep = sizeof(L) / sizeof(T);
  DETOPS_UNROLL
  for (int i = 0; i < Block<L>::kVectors; i += kStep, to += kLanes<Vec<T>>) {
    Vec<T> packed;
    if constexpr (kStep == 1) {
      packed = values.part[i];
    } else {
      packed = at::vec::convert_from_float<T>(values.part[i], values.part[i + 1]);
    }
#if defined(CPU_CAPABILITY_AVX512)
    if (stream) {
      _mm512_stream_si512(reinterpret_cast<__m512i*>(to), std::bit_cast<__m512i>(packed));
      continue;
    }
#elif defined(CPU_CAPABILITY_AVX2)
    if (stream) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(to), std::bit_cast<__m256i>(packed));
      continue;
    }
#endif
    packed.store(to);
  }
}

// Must follow streaming stores, before another thread reads them.
inline void finish_streaming() {
#ifdef DETOPS_X86_SIMD
  _mm_sfence();
#endif
}

// weight * values + sum. All widths round alike, so a result never depends on the route taken.
template <class Pack>
DETOPS_INLINE Pack multiply_add(Lane<Pack> weight, const Pack& values, const Pack& sum) {
  using L = Lane<Pack>;
  if constexpr (Scalar<Pack>) {
#if defined(DETOPS_X86_SIMD) || defined(__aarch64__)
    return std::fma(weight, values, sum);
#else
    return weight * values + sum;
#endif
  } else if constexpr (std::is_same_v<Pack, Block<L>>) {
    return Pack::generate([&](int i) { return multiply_add(weight, values.part[i], sum.part[i]); });
  } else {
    return at::vec::fmadd(Pack(weight), values, sum);
  }
}

template <class Pack>
DETOPS_INLINE void add_scaled(Lane<Pack>* to, Lane<Pack> weight, const Pack& values) {
  store(to, multiply_add(weight, values, load<Pack>(to)));
}

// Bit i is set where lane i of a comparison's result is true.
template <class T>
DETOPS_INLINE unsigned true_lanes(const Vec<T>& comparison) {
#if defined(CPU_CAPABILITY_AVX512)
  if constexpr (std::is_same_v<T, float>) {
    return _mm512_movepi32_mask(_mm512_castps_si512(comparison));
  }
  if constexpr (std::is_same_v<T, double>) {
    return _mm512_movepi64_mask(_mm512_castpd_si512(comparison));
  }
#elif defined(CPU_CAPABILITY_AVX2)
  if constexpr (std::is_same_v<T, float>) return _mm256_movemask_ps(comparison);
  if constexpr (std::is_same_v<T, double>) return _mm256_movemask_pd(comparison);
#endif
  return ~comparison.zero_mask() & ((1u << kLanes<Vec<T>>)-1);
}

// Calls body(Vec<T>, i) over [0, count) in whole vectors, then body(T, i) over the rest.
template <class T, class Body>
DETOPS_INLINE void vectorize(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes<Vec<T>> <= count; i += kLanes<Vec<T>>) body(Vec<T>(), i);
  for (; i < count; ++i) body(T(), i);
}

// Calls body(std::integral_constant) with `count`, which must lie in [1, kMost].
template <int kMost, class Body>
DETOPS_INLINE void with_constant(int count, Body body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body(std::integral_constant<int, kMost>{});
}

}  // namespace DETOPS_ISA

// Lets the geometry of core/ run on vectors, as long as they hold no NaN that matters.
#define DETOPS_VECTOR_ORDER(T)                       \
  template <>                                        \
  DETOPS_INLINE Vec<T> lesser(Vec<T> a, Vec<T> b) {  \
    return at::vec::clamp_max(a, b);                 \
  }                                                  \
  template <>                                        \
  DETOPS_INLINE Vec<T> greater(Vec<T> a, Vec<T> b) { \
    return at::vec::clamp_min(a, b);                 \
  }
DETOPS_VECTOR_ORDER(float)
DETOPS_VECTOR_ORDER(double)
#undef DETOPS_VECTOR_ORDER

}  // namespace detops
