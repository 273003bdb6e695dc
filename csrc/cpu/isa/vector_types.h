// The compiler's vector types, and what every instruction set does with them in the same way.
#pragma once

#include <bit>
#include <cstring>
#include <utility>

#include "core/span.h"
#include "core/target.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace native {

template <class T, int kBytes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kBytes)));
};

template <class T, int kBytes>
using Vector = typename VectorOf<T, kBytes>::Type;

template <class T>
concept Byte = sizeof(T) == 1;

enum class Predicate { kLess, kLessOrEqual, kEqual, kNotEqual };

template <class R>
DETOPS_INLINE R load_bits(const void* from) {
  R bits;
  std::memcpy(&bits, from, sizeof bits);
  return bits;
}

template <class R>
DETOPS_INLINE void store_bits(void* to, R bits) {
  std::memcpy(to, &bits, sizeof bits);
}

// 0, 1, 2 and so on.
template <class T, int kBytes>
DETOPS_INLINE Vector<T, kBytes> lane_numbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return Vector<T, kBytes>{static_cast<T>(kLane)...};
  }(std::make_integer_sequence<int, kBytes / sizeof(T)>{});
}

// Rounds as BFloat16 does, into the low half of each lane.
template <class R>
DETOPS_INLINE auto bfloat16_bits(R values) {
  using Bits = Vector<uint32_t, sizeof(R)>;
  const auto bits = std::bit_cast<Bits>(values);
  const Bits rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return values == values ? rounded : Bits{} + BFloat16::kNaNBits;
}

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
