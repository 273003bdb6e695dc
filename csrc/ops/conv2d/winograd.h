// The transforms of Winograd's F(4, 3), along one axis (Lavin and Gray, 2016).
//
// Note [Winograd]
// Four outputs of a window of three are a product of polynomials. Evaluated at six points, that
// product takes six multiplications, not twelve. Along both axes, a *tile* of 4 x 4 outputs takes
// 36, not 144. Summed over the input channels, each of the 36 points is then one matrix product.
//
// The points are 0, +-5/8, +-3/2 and infinity. The usual +-1 and +-2 have about three times the
// rounding error.
#pragma once

#include <array>

#include "cpu/product.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace winograd {

inline constexpr int kOutputs = 4, kTaps = 3, kPoints = 6, kTilePoints = kPoints * kPoints;
inline constexpr float kA = 5.0f / 8, kB = 3.0f / 2, kA2 = kA * kA, kB2 = kB * kB;

using Points = std::array<FloatVec, kPoints>;

// make(0), make(1) and so on, with each index a constant once it is inlined.
template <int kCount, class Make>
DETOPS_INLINE auto array_of(Make make) {
  return [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array{make(kIndex)...};
  }(std::make_integer_sequence<int, kCount>{});
}

DETOPS_INLINE Points from_inputs(const Points& d) {
  const auto at_end = [&](int i) {
    return multiply_add(kA2 * kB2, d[i], multiply_add(-(kA2 + kB2), d[i + 2], d[i + 4]));
  };
  const FloatVec even_a = multiply_add(-kB2, d[2], d[4]), odd_a = multiply_add(-kB2, d[1], d[3]);
  const FloatVec even_b = multiply_add(-kA2, d[2], d[4]), odd_b = multiply_add(-kA2, d[1], d[3]);
  return {at_end(0),
          multiply_add(kA, odd_a, even_a),
          multiply_add(-kA, odd_a, even_a),
          multiply_add(kB, odd_b, even_b),
          multiply_add(-kB, odd_b, even_b),
          at_end(1)};
}

// The weights also take the divisors of the interpolation.
DETOPS_INLINE Points from_weights(FloatVec g0, FloatVec g1, FloatVec g2) {
  constexpr float kByA = 1 / (2 * kA2 * (kA2 - kB2)), kByB = 1 / (2 * kB2 * (kB2 - kA2));
  const FloatVec even_a = multiply_add(kA2, g2, g0), even_b = multiply_add(kB2, g2, g0);
  return {g0 * (1 / (kA2 * kB2)),
          multiply_add(kA, g1, even_a) * kByA,
          multiply_add(-kA, g1, even_a) * kByA,
          multiply_add(kB, g1, even_b) * kByB,
          multiply_add(-kB, g1, even_b) * kByB,
          g2};
}

DETOPS_INLINE std::array<FloatVec, kOutputs> to_outputs(const Points& m) {
  const FloatVec even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4],
                 odd_b = m[3] - m[4];
  return {m[0] + even_a + even_b, multiply_add(kA, odd_a, odd_b * kB),
          multiply_add(kA2, even_a, even_b * kB2),
          multiply_add(kA * kA2, odd_a, multiply_add(kB * kB2, odd_b, m[5]))};
}

}  // namespace winograd
}  // namespace DETOPS_ISA
}  // namespace detops
