// Multi-scale deformable attention (Zhu et al., 2021): each head of each query is a weighted sum of
// samples from several maps. See Note [Deformable sampling].
#pragma once

#include "core/bilinear.h"
#include "core/dtype.h"
#include "core/span.h"
#include "core/target.h"

namespace detops {

struct AttentionLevel {
  int height, width;
  int first_pixel;
  Span points;
};

// Arrays are dense. Locations and weights are of the AccType of the values.
struct Attention {
  static constexpr int kMaxLevels = 32;

  Array value;      // [batch, pixels, heads, channels]
  Array locations;  // [batch, queries, heads, points, 2]: x and y, where [0, 1] spans a level
  Array weights;    // [batch, queries, heads, points]
  int64_t batch, queries;
  int pixels, heads, channels, points;
  int level_count;
  AttentionLevel levels[kMaxLevels];
  bool discrete;

  DETOPS_INLINE int64_t pixel_stride() const { return int64_t{heads} * channels; }

  // Where a head's channels start in `value`, at the image's first pixel.
  DETOPS_INLINE int64_t offset_of(int64_t image, int head) const {
    return image * pixels * pixel_stride() + int64_t{head} * channels;
  }

  DETOPS_INLINE int64_t row_of(int64_t image, int64_t query, int head) const {
    return (image * queries + query) * heads + head;
  }
};

// location * size - 1/2, rounded step by step as grid_sample rounds it. An untrained model samples
// exactly on pixel centres, where the last bit decides which slope the gradient takes.
template <bool kHasFma, class Coord>
DETOPS_INLINE Coord attention_position(Coord location, int size) {
  const Coord doubled = (2 * location - 1) + 1, half_size = size * Coord(0.5);
  if constexpr (kHasFma) return std::fma(doubled, half_size, Coord(-0.5));
  return static_cast<Coord>(double{doubled} * half_size - 0.5);
}

template <bool kDiscrete, bool kHasFma, class Coord>
DETOPS_INLINE Bilinear<Coord> attention_sample(Coord x, Coord y, Coord weight, int height,
                                               int width, int first_pixel) {
  if constexpr (kDiscrete) {
    const auto nearest = [](Coord location, int size) {
      return static_cast<int>(clamp<Coord>(location * size + Coord(0.5), 0, size - 1));
    };
    const int pixel = first_pixel + nearest(y, height) * width + nearest(x, width);
    return Bilinear<Coord>::of_pixel(min_of(height, width) > 0 ? pixel : kOutside, weight);
  } else {
    return Bilinear<Coord>::at(attention_position<kHasFma>(y, height),
                               attention_position<kHasFma>(x, width), weight, height, width,
                               first_pixel);
  }
}

struct AttentionForward {
  Attention inputs;
  Array output;  // [batch, queries, heads, channels]

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct AttentionBackward {
  Attention inputs;
  Array grad_output;
  // All of the AccType. With `discrete`, that of the locations holds nothing of use.
  Array grad_value, grad_locations, grad_weights;
  bool deterministic;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
