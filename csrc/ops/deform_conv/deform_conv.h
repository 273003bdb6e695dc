// Deformable convolution (Dai et al., 2017; Zhu et al., 2019). These kernels only sample: they make
// the columns that a matrix product turns into the output, and take their gradient back. They work
// on a tile of output pixels at a time. See Note [Deformable sampling].
#pragma once

#include "core/bilinear.h"
#include "core/conv_axis.h"
#include "core/maps.h"
#include "core/target.h"

namespace detops {

struct ConvTile {
  Array input;  // [batch, height, width, groups, channels]
  int height, width;
  int groups, channels;  // groups of offsets, and the channels of each
  ConvAxis y, x;
  // Contiguous, and of the input's AccType. Without a mask, its data is null.
  Maps offset;  // [batch, groups * taps * (y, x), ...]
  Maps mask;    // [batch, groups * taps, ...]
  // Output pixels, counted through the batch.
  int64_t first, count;
  Array columns;  // [count, taps, groups, channels]

  DETOPS_INLINE int taps() const { return y.kernel * x.kernel; }
  DETOPS_INLINE int pixel_stride() const { return groups * channels; }
  DETOPS_INLINE int64_t column_stride() const { return int64_t{taps()} * pixel_stride(); }

  // Where a group's channels start in `input`, at the image's first pixel.
  DETOPS_INLINE int64_t offset_of(int64_t image, int group) const {
    return image * height * width * pixel_stride() + group * channels;
  }

  // `pixel` counts within the image.
  DETOPS_INLINE int64_t column_of(int64_t image, int64_t pixel, int tap, int group) const {
    return (image * offset.area() + pixel - first) * column_stride() +
           int64_t{tap} * pixel_stride() + group * channels;
  }

  // Where a tap's plane starts in `mask`. In `offset` its y plane starts at twice that, and its x
  // plane follows.
  DETOPS_INLINE int64_t plane_of(int64_t image, int tap, int group) const {
    return ((image * groups + group) * taps() + tap) * offset.area();
  }

  template <class Coord>
  DETOPS_INLINE Bilinear<Coord> sample(int base_y, int base_x, Coord offset_y, Coord offset_x,
                                       Coord weight) const {
    return Bilinear<Coord>::at(base_y + offset_y, base_x + offset_x, weight, height, width);
  }
};

// Writes the columns.
struct SampleColumns {
  ConvTile tile;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// Here `tile.columns` holds the gradient of the columns. Gradients are of the AccType, and null
// where they are not wanted.
struct SampleColumnsBackward {
  ConvTile tile;
  Array grad_input;              // is added to
  Array grad_offset, grad_mask;  // the tile's part is written
  bool deterministic;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
