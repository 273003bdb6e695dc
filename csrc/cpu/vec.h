// One register of numbers, with the operators of a scalar. The geometry in core/ runs on either.
#pragma once

#include <type_traits>

#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

// Comparisons give the instruction set's own masks, which combine with & and |.
template <class T>
struct Vec {
  using Register = native::Register<T>;
  using Predicate = native::Predicate;

  Register lanes;

  Vec() = default;
  DETOPS_INLINE Vec(Register lanes) : lanes(lanes) {}
  // Subtracting a vector of zeros broadcasts the value. Adding one would lose the sign of -0.
  DETOPS_INLINE Vec(T value) : lanes(value - Register{}) {}

  // 0, 1, 2 and so on.
  static DETOPS_INLINE Vec lane_numbers() { return native::lane_numbers<T, sizeof(Register)>(); }

  friend DETOPS_INLINE Vec operator+(Vec a, Vec b) { return a.lanes + b.lanes; }
  friend DETOPS_INLINE Vec operator-(Vec a, Vec b) { return a.lanes - b.lanes; }
  friend DETOPS_INLINE Vec operator*(Vec a, Vec b) { return a.lanes * b.lanes; }
  friend DETOPS_INLINE Vec operator/(Vec a, Vec b) { return a.lanes / b.lanes; }

  DETOPS_INLINE auto operator<(Vec other) const { return compare<Predicate::kLess>(other); }
  DETOPS_INLINE auto operator>(Vec other) const { return other < *this; }
  DETOPS_INLINE auto operator<=(Vec other) const { return compare<Predicate::kLessOrEqual>(other); }
  DETOPS_INLINE auto operator==(Vec other) const { return compare<Predicate::kEqual>(other); }
  DETOPS_INLINE auto is_nan() const { return compare<Predicate::kNotEqual>(*this); }

  // As for scalars, NaN gives `a`.
  friend DETOPS_INLINE Vec min_of(Vec a, Vec b) { return native::min(b.lanes, a.lanes); }
  friend DETOPS_INLINE Vec max_of(Vec a, Vec b) { return native::max(b.lanes, a.lanes); }

  DETOPS_INLINE Vec abs() const {
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    return Register(native::Register<Bits>(lanes) & std::numeric_limits<Bits>::max());
  }

  // No lane may be NaN.
  DETOPS_INLINE T largest_lane() const { return largest_of(lanes); }

 private:
  template <Predicate kPredicate>
  DETOPS_INLINE auto compare(Vec other) const {
    return native::compare<kPredicate>(lanes, other.lanes);
  }

  template <class R>
  static DETOPS_INLINE T largest_of(R values) {
    if constexpr (sizeof(R) == 2 * sizeof(T)) {
      return max_of<T>(values[0], values[1]);
    } else {
      native::Vector<T, sizeof(R) / 2> halves[2];
      std::memcpy(halves, &values, sizeof values);
      return largest_of(halves[0] < halves[1] ? halves[1] : halves[0]);
    }
  }
};

// a * b + c, rounded once wherever the instruction set can.
template <class T>
DETOPS_INLINE Vec<T> fused_multiply_add(Vec<T> a, Vec<T> b, Vec<T> c) {
  return native::multiply_add(a.lanes, b.lanes, c.lanes);
}

// `a` in the true lanes of `mask`, and `b` in the others.
template <class Mask, class T>
DETOPS_INLINE Vec<T> select(Mask mask, Vec<T> a, Vec<T> b) {
  return native::select(mask, a.lanes, b.lanes);
}

// Bit i is set where lane i of a mask is true.
template <class Mask>
DETOPS_INLINE unsigned true_lanes(Mask mask) {
  return native::lane_bits(mask);
}

// Lane i gets the sum of the lanes of vectors[i], for as many vectors as there are lanes. With
// fewer, each gets an equal run of lanes that add up to its sum.
template <class T, int kCount = sizeof(Vec<T>) / sizeof(T)>
DETOPS_INLINE Vec<T> lane_sums(const Vec<T>* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    const auto low = lane_sums<T, kCount / 2>(vectors).lanes;
    const auto high = lane_sums<T, kCount / 2>(vectors + kCount / 2).lanes;
    return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
      return __builtin_shufflevector(low, high, 2 * kLane...) +
             __builtin_shufflevector(low, high, 2 * kLane + 1 ...);
    }(std::make_integer_sequence<int, sizeof(Vec<T>) / sizeof(T)>{});
  }
}

// static_cast, with the instruction set's own conversions for float16.
template <class To, class From>
DETOPS_INLINE To convert(From value) {
  if constexpr (std::is_same_v<From, Half> == std::is_same_v<To, Half>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_same_v<From, Half>) {
    return static_cast<To>(native::to_float(value));
  } else {
    return native::to_half(static_cast<float>(value));
  }
}

}  // namespace DETOPS_ISA
}  // namespace detops
