// A bilinear sample of a map that is zero outside, and its derivatives.
//
// Note [Deformable sampling]
// Both deformable operators read maps whose channels are innermost, at positions that differ for
// every output. The geometry of a sample is computed once and serves all its channels. Backward
// needs only the dot product of the incoming gradient with each of the four corners: the gradients
// of the position and of the sample's weight both follow from those four numbers.
//
// The binding pads channels to a multiple of kChannelStep, so kernels move whole vectors only.
#pragma once

#include "core/scalar.h"

namespace detops {

inline constexpr int kChannelStep = 16;
inline constexpr int64_t kMaxSampledPixels = 1 << 30;  // per image
inline constexpr int kOutside = -1;

// The gradients of a sample's position and of its weight.
template <class Coord>
struct SampleGradient {
  Coord y, x, weight;
};

// The four corners of one sample. Finding them takes no branch, so that compilers vectorise a loop
// over samples.
template <class Coord>
struct Bilinear {
  int pixel[4];        // of each corner in row-major order, or kOutside
  Coord down, across;  // distances from the first corner; NaN for a NaN position
  Coord weight;

  // Pixel centres lie at whole positions. `first` is the number of the map's first pixel.
  static DETOPS_INLINE Bilinear at(Coord y, Coord x, Coord weight, int height, int width,
                                   int first = 0) {
    const Coord top = std::floor(y), left = std::floor(x);
    const int row = static_cast<int>(clamp<Coord>(top, -2, height));
    const int column = static_cast<int>(clamp<Coord>(left, -2, width));
    const int corner = first + row * width + column;
    const auto pixel = [&](int below, int right) {
      const bool inside = (static_cast<unsigned>(row + below) < static_cast<unsigned>(height)) &
                          (static_cast<unsigned>(column + right) < static_cast<unsigned>(width));
      return inside ? corner + below * width + right : kOutside;
    };
    // Off the map a sample is 0, even where its position is infinite and so has no fraction.
    const bool is_off = (y < -1) | (y >= height) | (x < -1) | (x >= width);
    return {{pixel(0, 0), pixel(0, 1), pixel(1, 0), pixel(1, 1)},
            is_off ? 0 : y - top,
            is_off ? 0 : x - left,
            weight};
  }

  static DETOPS_INLINE Bilinear of_pixel(int pixel, Coord weight) {
    return {{pixel, kOutside, kOutside, kOutside}, 0, 0, weight};
  }

  DETOPS_INLINE Coord share(int corner) const {
    return (corner / 2 ? down : 1 - down) * weight * (corner % 2 ? across : 1 - across);
  }

  // From the dot products of the incoming gradient with the corners, which are 0 outside.
  DETOPS_INLINE SampleGradient<Coord> gradient(Coord a, Coord b, Coord c, Coord d) const {
    const Coord upper = (1 - across) * a + across * b, lower = (1 - across) * c + across * d;
    return {weight * (lower - upper), weight * ((1 - down) * (b - a) + down * (d - c)),
            (1 - down) * upper + down * lower};
  }
};

}  // namespace detops
