// The transforms of Winograd's F(4, 3), along one axis (Lavin and Gray, 2016).
//
// Note [Winograd]
// Four outputs of a window of three are a product of polynomials. Evaluated at six points, that
// product takes six multiplications, not twelve. Along both axes, a *tile* of 4 x 4 outputs takes
// 36, not 144. Summed over the input channels, each of the 36 points is then one matrix product.
//
// The gradient of the weights is the adjoint. The output's gradient goes to the points as the
// weights do, its products with the input's points are summed over the tiles, and those sums come
// back as the outputs do.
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

// A polynomial of three or four terms, at the six points. At infinity, that is its last term.
template <size_t kTerms>
DETOPS_INLINE Points evaluated(const std::array<FloatVec, kTerms>& c) {
  const auto even = [&](float square) { return multiply_add(square, c[2], c[0]); };
  const auto odd = [&](float square) {
    return kTerms == 4 ? multiply_add(square, c.back(), c[1]) : c[1];
  };
  const FloatVec even_a = even(kA2), odd_a = odd(kA2), even_b = even(kB2), odd_b = odd(kB2);
  return {c[0],
          multiply_add(kA, odd_a, even_a),
          multiply_add(-kA, odd_a, even_a),
          multiply_add(kB, odd_b, even_b),
          multiply_add(-kB, odd_b, even_b),
          c.back()};
}

// The adjoint of `evaluated`: for each power of the points, its sum with these weights.
template <int kTerms>
DETOPS_INLINE std::array<FloatVec, kTerms> power_sums(const Points& m) {
  const FloatVec even_a = m[1] + m[2], odd_a = m[1] - m[2];
  const FloatVec even_b = m[3] + m[4], odd_b = m[3] - m[4];
  const FloatVec first = m[0] + even_a + even_b, second = multiply_add(kA, odd_a, odd_b * kB);
  if constexpr (kTerms == 3) {
    return {first, second, multiply_add(kA2, even_a, multiply_add(kB2, even_b, m[5]))};
  } else {
    return {first, second, multiply_add(kA2, even_a, even_b * kB2),
            multiply_add(kA * kA2, odd_a, multiply_add(kB * kB2, odd_b, m[5]))};
  }
}

// The divisors of the interpolation are applied to the weights, since there are fewer of those than
// of inputs or outputs.
DETOPS_INLINE Points divided(const Points& p) {
  constexpr float kByA = 1 / (2 * kA2 * (kA2 - kB2)), kByB = 1 / (2 * kB2 * (kB2 - kA2));
  return {p[0] * (1 / (kA2 * kB2)), p[1] * kByA, p[2] * kByA, p[3] * kByB, p[4] * kByB, p[5]};
}

DETOPS_INLINE Points from_weights(const std::array<FloatVec, kTaps>& g) {
  return divided(evaluated(g));
}

DETOPS_INLINE auto to_weights(const Points& m) {
  return power_sums<kTaps>(divided(m));
}

DETOPS_INLINE auto to_outputs(const Points& m) {
  return power_sums<kOutputs>(m);
}

// Transforms a square of kSide numbers along both axes. at(i, j) gives them, and put(i, row) takes
// each row of the result.
template <int kSide, class Transform, class At, class Put>
DETOPS_INLINE void along_both_axes(Transform transform, At at, Put put) {
  const auto columns = array_of<kSide>(
      [&](int j) { return transform(array_of<kSide>([&](int i) { return at(i, j); })); });
  constexpr int kRows = sizeof(columns[0]) / sizeof(FloatVec);
  DETOPS_UNROLL
  for (int i = 0; i < kRows; ++i) {
    put(i, transform(array_of<kSide>([&](int j) { return columns[j][i]; })));
  }
}

}  // namespace winograd
}  // namespace DETOPS_ISA
}  // namespace detops
