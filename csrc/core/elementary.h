// Elementary functions from additions and multiplications alone.
//
// The libraries of the CPU and of CUDA round differently, and NMS would turn that last bit into
// different indices. See Note [Exact IoU]. These are accurate to a few units in the last place.
#pragma once

#include <cstring>
#include <type_traits>

#include "core/lanewise.h"

namespace detops {

inline constexpr double kPi = 3.14159265358979323846;

template <class T>
struct SinCos {
  T cos, sin;
};

// Exact at multiples of 90. `degrees` must be finite.
DETOPS_INLINE SinCos<double> sin_cos_degrees(double degrees) {
  // Both reductions are exact. The first keeps the quotient within an int.
  const double near = std::abs(degrees) < 1e9 ? degrees : std::fmod(degrees, 360.0);
  const double quarters = std::floor(near * (1.0 / 90) + 0.5);
  const double x = (near - 90 * quarters) * (kPi / 180), square = x * x;
  double cos = 1, sin = 1;
  DETOPS_UNROLL
  for (int n = 16; n > 0; n -= 2) {
    cos = 1 - cos * (square * (1.0 / ((n - 1) * n)));
    sin = 1 - sin * (square * (1.0 / (n * (n + 1))));
  }
  sin *= x;
  const int quadrant = static_cast<int>(quarters) & 3;
  const SinCos<double> angle = quadrant & 1 ? SinCos<double>{-sin, cos} : SinCos<double>{cos, sin};
  return quadrant & 2 ? SinCos<double>{-angle.cos, -angle.sin} : angle;
}

// The constants that split e^x into a power of two times a short series.
template <class T>
struct ExpConstants {
  static constexpr bool kWide = sizeof(T) == 8;
  using Bits = std::conditional_t<kWide, uint64_t, uint32_t>;
  static constexpr int kFractionBits = kWide ? 52 : 23, kBias = kWide ? 1023 : 127;
  static constexpr int kDegree = kWide ? 13 : 7;  // of the series
  static constexpr T kMin = kWide ? -708 : -87;   // below which e^x is no normal number
  static constexpr T kLog2E = T(1.4426950408889634);
  // Adding this leaves the nearest whole number in the low bits.
  static constexpr T kRounder = static_cast<T>(Bits{3} << (kFractionBits - 1));
  // ln 2 in two parts, of which the first multiplies exactly.
  static constexpr T kLn2High = T(0.693359375), kLn2Low = T(-2.1219444005469058277e-4);
};

// e to the power of x <= 0, flushed to zero below the normal numbers. It has no branch, so loops
// around it vectorise.
template <class T>
DETOPS_INLINE T exp_of_negative(T x) {
  using O = ExpConstants<T>;
  const T rounded = x * O::kLog2E + O::kRounder, octaves = rounded - O::kRounder;
  const T rest = (x - octaves * O::kLn2High) - octaves * O::kLn2Low;
  T series = 1;
  DETOPS_UNROLL
  for (int n = O::kDegree; n > 0; --n) series = 1 + series * (rest * (T(1) / n));

  typename O::Bits bits;
  memcpy(&bits, &rounded, sizeof bits);
  bits = (bits + O::kBias) << O::kFractionBits;
  T power;
  memcpy(&power, &bits, sizeof power);
  return x >= O::kMin ? series * power : 0;
}

// Pack is a scalar or a SIMD vector.
template <class Pack>
DETOPS_INLINE Pack arctan(Pack x) {
  using T = LaneOf<Pack>;
  // The angle is taken from the nearest multiple of 45 degrees.
  const Pack one(1), size = magnitude(x);
  const auto steep = size > Pack(T(2.414213562373095)), middle = size > Pack(T(0.4142135623730950));
  const Pack rest = choose(steep, Pack(-1), choose(middle, size - one, size)) /
                    choose(steep, size, choose(middle, size + one, one));
  const Pack square = rest * rest;
  Pack series(0);
  DETOPS_UNROLL
  for (int n = sizeof(T) == 8 ? 39 : 17; n > 0; n -= 2) series = Pack(T(1) / n) - series * square;
  const Pack angle =
      choose(steep, Pack(T(kPi / 2)), only_if(middle, Pack(T(kPi / 4)))) + rest * series;
  return choose(x < Pack(0), Pack(0) - angle, angle);
}

}  // namespace detops
