// Any CPU, with no intrinsic. On x86-64 this compiles to SSE2. See Note [Vector vocabulary].
#pragma once

#include "cpu/isa/vector_128.h"

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr Target kTarget = Target::kBaseline;

namespace native {

inline constexpr int kRegisters = 16;
inline constexpr bool kHasFma = false;

using Floats = Register<float>;

template <class R>
DETOPS_INLINE R multiply_add(R a, R b, R c) {
  return a * b + c;
}

template <class Mask>
DETOPS_INLINE unsigned lane_bits(Mask mask) {
  if constexpr (sizeof(mask[0]) == 4) {
    const auto pairs = Register<uint64_t>(mask & Mask{1, 2, 4, 8});
    const uint64_t pair = pairs[0] | pairs[1];
    return static_cast<unsigned>(pair | pair >> 32);
  } else {
    return (mask[0] & 1) | (mask[1] & 2);
  }
}

// max passes on a NaN in `value`. A true lane of a mask has every bit set, which is a NaN too.
template <class R>
DETOPS_INLINE R max_or_nan(R best, R value) {
  const auto is_nan = best != best;
  return R(decltype(is_nan)(max(best, value)) | is_nan);
}

DETOPS_INLINE float to_float(Half value) {
  return value;
}

DETOPS_INLINE Half to_half(float value) {
  return value;
}

// float16 takes a dozen instructions a value here, so its conversions are not inlined.
DETOPS_OUTLINE inline Floats widen(const Half* from) {
  return Floats{from[0], from[1], from[2], from[3]};
}

DETOPS_OUTLINE inline void store_row(Half* to, Floats values) {
  for (int i = 0; i < 4; ++i) to[i] = values[i];
}

DETOPS_INLINE Floats widen(const float* from) {
  return load_bits<Floats>(from);
}

DETOPS_INLINE Floats widen(const BFloat16* from) {
  return Floats(__builtin_convertvector((load_bits<Vector<uint16_t, 8>>(from)), Register<uint32_t>)
                << 16);
}

DETOPS_INLINE Floats widen(const Byte auto* from) {
  return __builtin_convertvector((Register<int32_t>{from[0], from[1], from[2], from[3]}), Floats);
}

template <class T>
DETOPS_INLINE auto load_row(const T* from) -> decltype(widen(from)) {
  return widen(from);
}

DETOPS_INLINE void store_row(float* to, Floats values) {
  store_bits(to, values);
}

DETOPS_INLINE void store_row(BFloat16* to, Floats values) {
  using Halves = Vector<uint16_t, 8>;
  store_bits(to, __builtin_convertvector(bfloat16_bits(values), Halves));
}

template <Byte T>
DETOPS_INLINE void store_row(T* to, Floats values) {
  for (int i = 0; i < 4; ++i) to[i] = static_cast<T>(values[i]);
}

template <class T>
DETOPS_INLINE Register<uint16_t> narrow(Floats low, Floats high) {
  T values[8];
  store_row(values, low);
  store_row(values + 4, high);
  return load_bits<Register<uint16_t>>(values);
}

class LaneShift {
 public:
  explicit LaneShift(int count = 0) : count_(count) {}

  DETOPS_INLINE Floats operator()(Floats low, Floats high) const {
    const Floats both[] = {low, high};
    return load_bits<Floats>(reinterpret_cast<const float*>(both) + count_);
  }

 private:
  int count_;
};

DETOPS_INLINE Floats even_lanes(Floats low, Floats high) {
  return Floats{low[0], low[2], high[0], high[2]};
}

// to[column * to_stride + row] = from[row * from_stride + column]
template <class From, class To>
DETOPS_INLINE void transpose_tile(const From* from, int64_t from_stride, To* to,
                                  int64_t to_stride) {
  const auto row = [&](int i) { return load_row(from + i * from_stride); };
  const auto zip = [](Floats a, Floats b, int i) { return Floats{a[i], b[i], a[i + 1], b[i + 1]}; };
  const Floats a = row(0), b = row(1), c = row(2), d = row(3);
  DETOPS_UNROLL
  for (int i = 0; i < 4; i += 2) {
    const Floats even = zip(a, c, i), odd = zip(b, d, i);
    store_row(to + i * to_stride, zip(even, odd, 0));
    store_row(to + (i + 1) * to_stride, zip(even, odd, 2));
  }
}

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
