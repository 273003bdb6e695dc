// Keeps Winograd's rounding within the windows that caused it.
//
// Note [Leaks]
// A tile's transforms mix all its 36 pixels, and their contributions to an output whose window
// does not hold them cancel only to rounding. So a NaN would spoil the whole tile, and a huge value
// would move its neighbours. We therefore first find the largest magnitude of each pixel over its
// channels. An output whose window is all zeros is set to exactly 0. A tile is *unsound* if any
// other window is far smaller than the tile's largest value, or if that value could overflow. Such
// tiles take the direct route.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/conv2d/routes.h"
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
  DETOPS_INLINE FloatVec values() const {
    const Bits infinity = Bits(FloatVec(kInfinity<float>).lanes);
    return FloatVec::Register(bits < infinity ? bits : infinity);
  }

  DETOPS_INLINE float largest() const { return values().largest_lane(); }
};

// With weights and inputs below this, no transform or sum overflows where the direct route would
// not.
inline constexpr float kLargestForWinograd = 0x1p50f;

struct Tile {
  int64_t image;
  int y, x;               // of its first output pixel
  uint16_t zero_windows;  // a bit for each output, row by row
  bool is_sound;

  bool has_only_zeros() const { return zero_windows == 0xFFFF; }
};

// All the tiles of the output, row by row.
std::vector<Tile> judge_tiles(const Conv2d& task);

void convolve_tiles_directly(const Conv2d& task, std::span<const Tile> tiles);

// The tiles where the output's gradient is not all zeros. There is no list if the weights' gradient
// must take the direct route.
std::optional<std::vector<Tile>> tiles_with_gradient(const Conv2d& task);

}  // namespace DETOPS_ISA
}  // namespace detops
