// Strided views of [N, C, H, W] tensors.
#pragma once

#include "core/dtype.h"
#include "core/span.h"

namespace detops {

// float32 geometry cannot name every pixel of a longer side.
inline constexpr int kMaxSide = 1 << 24;
inline constexpr int kMaxLevels = 8;

struct Maps {
  void* data;
  DType dtype;
  int64_t batch, channels;
  int height, width;
  int64_t image_stride, channel_stride, row_stride, pixel_stride;

  // A view with the strides of a dense layout. Unlike in torch, an axis of size 1 also has the
  // stride that the layout implies.
  static Maps dense(void* data, DType dtype, int64_t batch, int64_t channels, int height, int width,
                    bool channels_last) {
    const int64_t area = int64_t{height} * width, pixel = channels_last ? channels : 1;
    return {.data = data,
            .dtype = dtype,
            .batch = batch,
            .channels = channels,
            .height = height,
            .width = width,
            .image_stride = channels * area,
            .channel_stride = channels_last ? 1 : area,
            .row_stride = width * pixel,
            .pixel_stride = pixel};
  }

  DETOPS_INLINE int64_t area() const { return int64_t{height} * width; }
  DETOPS_INLINE int64_t numel() const { return batch * channels * area(); }
  DETOPS_INLINE bool channels_innermost() const { return channel_stride == 1 && channels > 1; }

  // From each pixel to the next, where rows follow each other without a gap.
  DETOPS_INLINE int64_t dense_pixel_stride() const { return width > 1 ? pixel_stride : row_stride; }

  DETOPS_INLINE int64_t offset(int64_t image, int64_t channel, int y = 0, int x = 0) const {
    return image * image_stride + channel * channel_stride + y * row_stride + x * pixel_stride;
  }

  template <class T>
  DETOPS_INLINE T* at(int64_t image, int64_t channel, int y = 0, int x = 0) const {
    return static_cast<T*>(data) + offset(image, channel, y, x);
  }
};

// Maps of one batch, channel count and dtype, at several resolutions. A single map is a pyramid
// of one level.
struct Pyramid {
  Maps level[kMaxLevels];
  int levels;

  static Pyramid of(const Maps& maps) { return {{maps}, 1}; }
};

}  // namespace detops
