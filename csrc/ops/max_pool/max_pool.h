// ONNX MaxPool. Every call is three-dimensional here; missing axes have size 1.
// Padding never wins, and a window with no pixel gives the lowest value and the index -1.
#pragma once

#include "core/dtype.h"
#include "core/maximum.h"
#include "core/target.h"

namespace detops {

// [N, C, D, H, W] whose pixels are evenly spaced, in row-major order.
struct Volume {
  Array array;
  int64_t batch, channels, size[3];
  int64_t image_stride, channel_stride, pixel_stride;

  DETOPS_INLINE int64_t pixels() const { return size[0] * size[1] * size[2]; }
  DETOPS_INLINE int64_t numel() const { return batch * channels * pixels(); }
  DETOPS_INLINE bool channels_innermost() const { return channel_stride == 1 && pixel_stride > 1; }

  DETOPS_INLINE int64_t pixel(int64_t z, int64_t y, int64_t x) const {
    return (z * size[1] + y) * size[2] + x;
  }

  DETOPS_INLINE int64_t offset(int64_t image, int64_t channel, int64_t pixel) const {
    return image * image_stride + channel * channel_stride + pixel * pixel_stride;
  }
};

// The pixels begin, begin + step, ... below end.
struct Taps {
  int64_t begin, end, step;
};

struct WindowAxis {
  int64_t kernel = 1, stride = 1, dilation = 1, pad = 0;  // pad: before the first pixel

  DETOPS_INLINE int64_t extent() const { return dilation * (kernel - 1) + 1; }
  DETOPS_INLINE int64_t start(int64_t window) const { return window * stride - pad; }

  DETOPS_INLINE Taps taps(int64_t window, int64_t size) const {
    int64_t first = start(window);
    const int64_t end = lesser(first + extent(), size);
    if (first < 0) first = dilation == 1 ? 0 : first + ceil_div(-first, dilation) * dilation;
    return {first, end, dilation};
  }
};

struct Window {
  WindowAxis axis[3];
};

template <class L>
struct WindowMaximum {
  L value;
  int64_t pixel;
};

// The definition, one window at a time. `plane` is the channel's first pixel.
template <class T>
DETOPS_INLINE auto window_maximum(const Volume& input, const T* plane, const Window& window,
                                  int64_t out_z, int64_t out_y, int64_t out_x) {
  using L = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  const Taps zs = window.axis[0].taps(out_z, input.size[0]);
  const Taps ys = window.axis[1].taps(out_y, input.size[1]);
  const Taps xs = window.axis[2].taps(out_x, input.size[2]);
  WindowMaximum<L> best{kLowest<L>, kNowhere};
  for (int64_t z = zs.begin; z < zs.end; z += zs.step) {
    for (int64_t y = ys.begin; y < ys.end; y += ys.step) {
      for (int64_t x = xs.begin; x < xs.end; x += xs.step) {
        const int64_t pixel = input.pixel(z, y, x);
        const L value = static_cast<L>(plane[pixel * input.pixel_stride]);
        if (best.pixel < 0 || Order<L>::beats(value, best.value)) best = {value, pixel};
      }
    }
  }
  return best;
}

// Indices are flat over the logical [N, C, ...] tensor.
struct Indexing {
  bool column_major = false;  // of the spatial part

  DETOPS_INLINE int64_t index(const Volume& input, int64_t image, int64_t channel,
                              int64_t pixel) const {
    if (pixel < 0) return kNowhere;
    if (column_major) {
      const int64_t row = pixel / input.size[2], x = pixel % input.size[2];
      pixel = (x * input.size[1] + row % input.size[1]) * input.size[0] + row / input.size[1];
    }
    return (image * input.channels + channel) * input.pixels() + pixel;
  }
};

// Pools one input with several windows, while it is in cache. The outputs are alike in shape.
struct MaxPool {
  static constexpr int kMostWindows = 8;

  Volume input;
  int count;
  Window windows[kMostWindows];
  Volume outputs[kMostWindows];

  template <Target>
  void run(Context&) const;
};

struct MaxPoolWithIndices {
  Volume input;
  Window window;
  Indexing indexing;
  Volume output;
  int64_t* indices;  // laid out like `output`

  template <Target>
  void run(Context&) const;
};

struct MaxPoolBackward {
  Volume grad_output;
  const int64_t* indices;  // row-major, and laid out like `grad_output`
  Window window;
  Volume grad_input;

  template <Target>
  void run(Context&) const;
};

}  // namespace detops
