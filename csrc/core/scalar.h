// Arithmetic on single numbers, for the host and the device.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "core/macros.h"

namespace detops {

// A Pack is a scalar, or a vector of them such as cpu/simd.h has. This is the type of its lanes.
template <class Pack>
struct PackTraits {
  using Lane = Pack;
};

template <class Pack>
using LaneOf = typename PackTraits<Pack>::Lane;

template <class T>
inline constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

// If either is NaN, these two give `a`.
template <class T>
DETOPS_INLINE constexpr T min_of(T a, T b) {
  return b < a ? b : a;
}

template <class T>
DETOPS_INLINE constexpr T max_of(T a, T b) {
  return a < b ? b : a;
}

// NaN gives `low`, so the result is always safe to convert to an integer.
template <class T>
DETOPS_INLINE constexpr T clamp(T value, T low, T high) {
  return min_of(max_of(low, value), high);
}

template <class T, class U>
DETOPS_INLINE constexpr T ceil_div(T count, U step) {
  return (count + step - 1) / step;
}

template <class T, class U>
DETOPS_INLINE constexpr T round_up(T count, U step) {
  return ceil_div(count, step) * step;
}

// Divides two numbers that are not negative, in 32 bits where they fit: that is much faster.
DETOPS_INLINE int64_t quotient(int64_t number, int64_t divisor) {
  return ((number | divisor) >> 32) == 0
             ? static_cast<uint32_t>(number) / static_cast<uint32_t>(divisor)
             : number / divisor;
}

// Returns the coordinate of a flat index along its innermost axis, and leaves in `index` the flat
// index over the other axes.
template <class Size>
DETOPS_INLINE Size unravel(int64_t& index, Size size) {
  const int64_t rest = quotient(index, size);
  const auto coordinate = static_cast<Size>(index - rest * size);
  index = rest;
  return coordinate;
}

template <class... T>
DETOPS_INLINE bool all_finite(T... values) {
  return (((values - values) + ...) == 0);
}

}  // namespace detops
