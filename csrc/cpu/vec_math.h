// exp and log on vectors, to a few units in the last place. Unlike core/elementary.h they fuse
// multiplies, so they are for values that need agree between devices only to rounding.
#pragma once

#include "core/elementary.h"
#include "cpu/order.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class T>
class VecMath {
 public:
  using V = Vec<T>;

  // For x <= 0. It is flushed to zero below the normal numbers.
  static DETOPS_INLINE V exp_of_negative(V x) {
    const V rounded = fused(x, O::kLog2E, O::kRounder), octaves = rounded - O::kRounder;
    const V rest = fused(octaves, -O::kLn2Low, fused(octaves, -O::kLn2High, x));
    V series(inverse_factorial(O::kDegree));
    [&]<int... kStep>(std::integer_sequence<int, kStep...>) {
      ((series = fused(series, rest, inverse_factorial(O::kDegree - 1 - kStep))), ...);
    }(std::make_integer_sequence<int, O::kDegree>{});
    const V power = Register((Bits(rounded.lanes) + O::kBias) << O::kFractionBits);
    return select(x < V(O::kMin), V(0), series * power);
  }

  // log(1 + x), for x from 0 to 1.
  static DETOPS_INLINE V log1p(V x) { return twice_atanh(x / (V(2) + x)); }

  // `exponent` must not be negative. As in torch, a negative base needs a whole exponent.
  static DETOPS_INLINE V pow(V base, T exponent) {
    return exponent == 2 ? base * base : any_power(base, exponent);
  }

 private:
  using O = ExpConstants<T>;
  using Word = typename O::Bits;
  using Bits = native::Register<Word>;
  using Register = typename V::Register;

  // Unlike the template fused_multiply_add, this converts scalar arguments to vectors.
  static DETOPS_INLINE V fused(V a, V b, V c) { return fused_multiply_add(a, b, c); }

  static consteval T inverse_factorial(int n) {
    double value = 1;
    for (; n > 1; --n) value /= n;
    return static_cast<T>(value);
  }

  // log((1 + s) / (1 - s)), for s from 0 to 1/3.
  static DETOPS_INLINE V twice_atanh(V s) {
    constexpr int kLast = O::kWide ? 33 : 13;
    const V square = s * s;
    V series(T(2) / kLast);
    DETOPS_UNROLL
    for (int n = kLast - 2; n > 0; n -= 2) series = fused(series, square, T(2) / n);
    return series * s;
  }

  // For a positive normal number.
  static DETOPS_INLINE V log(V x) {
    const Bits bits = Bits(x.lanes), one = Bits(V(1).lanes), rounder = Bits(V(O::kRounder).lanes);
    const V fraction = Register((bits & ((Word{1} << O::kFractionBits) - 1)) | one);
    const V octaves = V(Register(bits >> O::kFractionBits | rounder)) - V(O::kRounder + O::kBias);
    const V rest = twice_atanh((fraction - V(1)) / (fraction + V(1)));
    return fused(octaves, O::kLn2High, fused(octaves, O::kLn2Low, rest));
  }

  static DETOPS_OUTLINE V any_power(V base, T exponent) {
    if (exponent <= 64 && exponent == static_cast<int>(exponent)) {
      V result(1);
      for (int rest = static_cast<int>(exponent); rest != 0; rest /= 2, base = base * base) {
        if (rest % 2) result = result * base;
      }
      return result;
    }
    const V scaled = V(exponent) * log(base), small = exp_of_negative(V(0) - scaled.abs());
    const V result = select(scaled > V(0), V(1) / small, small);
    return select(base > V(0), result, select(base == V(0), V(0), V(kNaN<T>)));
  }
};

}  // namespace DETOPS_ISA
}  // namespace detops
