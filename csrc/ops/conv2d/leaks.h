// Keeps Winograd's rounding within the windows that caused it.
//
// Note [Leaks]
// A tile's transforms mix all its 36 pixels, and their contributions to an output whose window
// does not hold them cancel only to rounding. So a NaN would spoil the whole tile, and a huge value
// would move its neighbours. We therefore keep the largest magnitude of each pixel over its
// channels. An output whose window is all zeros is set to exactly 0. A tile is *unsound* if any
// other window is far smaller than the tile's largest value, or if that value could overflow. The
// rows of such tiles are computed again by the direct route.
#pragma once

#include <bit>

#include "ops/conv2d/winograd.h"

namespace detops {
inline namespace DETOPS_ISA {

// Absolute values as integers, which order as the numbers do, with infinity and then NaN on top.
struct Magnitudes {
  using Bits = native::Register<int32_t>;

  Bits bits{};

  DETOPS_INLINE void include(FloatVec values) {
    const Bits other = Bits(values.abs().lanes);
    bits = bits > other ? bits : other;
  }

  // NaN counts as infinity.
  DETOPS_INLINE float largest() const {
    const Bits infinity = Bits(FloatVec(kInfinity<float>).lanes);
    return FloatVec(FloatVec::Register(bits < infinity ? bits : infinity)).largest_lane();
  }
};

// With weights and inputs below this, no transform or sum overflows where the direct route would
// not.
inline constexpr float kLargestForWinograd = 0x1p50f;

struct TileVerdict {
  uint16_t zero_windows;  // a bit for each output, row by row
  bool is_sound;
};

// `peaks` are the magnitudes of the tile's pixels. Only `height` by `width` of its outputs exist.
DETOPS_INLINE TileVerdict judge_tile(const float* peaks, int stride, int height, int width) {
  using winograd::kOutputs;
  using Row = native::Vector<float, kOutputs * sizeof(float)>;
  // Rounding moves an output by a few 1e-7 of the largest value, so this leaves it under 1e-3.
  constexpr float kLargestRatio = 512;
  const auto max = [](Row a, Row b, Row c) {
    const Row larger = a > b ? a : b;
    return larger > c ? larger : c;
  };
  const auto across = winograd::array_of<winograd::kPoints>([&](int y) {
    const auto from = [&](int x) { return native::load_bits<Row>(peaks + y * stride + x); };
    return max(from(0), from(1), from(2));
  });
  float largest = 0, smallest = kInfinity<float>;
  unsigned zero_windows = 0;
  for (int y = 0; y < kOutputs; ++y) {
    float windows[kOutputs];  // under GCC 12's UBSan, a subscript of the vector reads wrong values
    native::store_bits(windows, max(across[y], across[y + 1], across[y + 2]));
    for (int x = 0; x < kOutputs; ++x) {
      largest = max_of(largest, windows[x]);
      const bool is_idle = windows[x] == 0 || y >= height || x >= width;
      smallest = is_idle ? smallest : min_of(smallest, windows[x]);
      zero_windows |= unsigned{windows[x] == 0} << (y * kOutputs + x);
    }
  }
  return {static_cast<uint16_t>(zero_windows),
          largest < kLargestForWinograd && largest <= kLargestRatio * smallest};
}

}  // namespace DETOPS_ISA
}  // namespace detops
