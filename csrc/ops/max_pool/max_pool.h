// ONNX MaxPool. Every call is three-dimensional here; missing axes have size 1.
// Padding never wins, and a window with no pixel gives the lowest value and the index -1.
#pragma once

#include "core/dtype.h"
#include "core/maximum.h"
#include "core/target.h"

namespace detops {

struct Voxel {
  int64_t image, channel, z, y, x;
};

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

  DETOPS_INLINE int64_t offset(const Voxel& v) const {
    return offset(v.image, v.channel, pixel(v.z, v.y, v.x));
  }

  DETOPS_INLINE Array from(const Voxel& v) const { return array.from(offset(v)); }

  // Counts in the order of memory.
  DETOPS_INLINE Voxel voxel(int64_t index) const {
    Voxel v{};
    if (channels_innermost()) v.channel = unravel(index, channels);
    v.x = unravel(index, size[2]);
    v.y = unravel(index, size[1]);
    if (size[0] > 1) v.z = unravel(index, size[0]);
    if (!channels_innermost()) v.channel = unravel(index, channels);
    v.image = index;
    return v;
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

  // The pixels that `windows` neighbouring windows span, padding included.
  DETOPS_INLINE int64_t span(int64_t windows) const { return (windows - 1) * stride + extent(); }

  DETOPS_INLINE Taps taps(int64_t window, int64_t size) const {
    int64_t first = start(window);
    const int64_t end = min_of(first + extent(), size);
    if (first < 0) first = dilation == 1 ? 0 : first + round_up(-first, dilation);
    return {first, end, dilation};
  }

  // Drops the taps that meet padding in every window, so that the map's size bounds the cost.
  void trim(int64_t size, int64_t windows) {
    const int64_t first = max_of<int64_t>(-start(windows - 1), 0) / dilation;
    const int64_t end = min_of(kernel, ceil_div(size + pad, dilation));
    if (windows == 0 || first >= end) return;
    kernel = end - first;
    pad -= first * dilation;
  }

  // Among the windows [0, windows), those whose extents overlap the pixels [begin, end).
  DETOPS_INLINE Taps windows_over(int64_t begin, int64_t end, int64_t windows) const {
    return {quotient(max_of<int64_t>(begin + pad - extent() + stride, 0), stride),
            min_of(quotient(end - 1 + pad, stride) + 1, windows), 1};
  }
};

struct Window {
  WindowAxis axis[3];

  // Whether each slice of the output comes from the same slice of the input.
  bool is_planar() const {
    return axis[0].extent() == 1 && axis[0].stride == 1 && axis[0].pad == 0;
  }
};

// The fast CPU kernels do work for the padding too, so it must not dwarf both maps.
inline bool has_modest_padding(const Volume& input, const Window& window, const Volume& output) {
  for (int i = 1; i < 3; ++i) {
    const WindowAxis& axis = window.axis[i];
    const int64_t side = max_of(input.size[i], output.size[i]);
    if (max_of(axis.span(output.size[i]), axis.pad) > 4 * side + 64) return false;
  }
  return input.pixels() > 0;
}

// Indices are flat over the logical [N, C, ...] tensor.
struct Indexing {
  bool column_major = false;  // of the spatial part
  // torch counts within each plane, and takes the last NaN of a window. Only the CPU has this.
  bool as_torch = false;

  // From the index of a pixel to that of the same pixel in the next channel.
  DETOPS_INLINE int64_t channel_step(const Volume& input) const {
    return as_torch ? 0 : input.pixels();
  }

  DETOPS_INLINE int64_t index(const Volume& input, int64_t image, int64_t channel,
                              int64_t pixel) const {
    if (pixel < 0) return kNoIndex;
    if (column_major) {
      const int64_t row = pixel / input.size[2], x = pixel % input.size[2];
      pixel = (x * input.size[1] + row % input.size[1]) * input.size[0] + row / input.size[1];
    }
    return (image * input.channels + channel) * channel_step(input) + pixel;
  }
};

// Pools one input with several windows, while it is in cache. The outputs are alike in shape.
struct MaxPool {
  static constexpr int kMaxWindows = 8;

  Volume input;
  int count;
  Window windows[kMaxWindows];
  Volume outputs[kMaxWindows];

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct MaxPoolWithIndices {
  Volume input;
  Window window;
  Indexing indexing;
  Volume output;
  int64_t* indices;  // laid out like `output`; pool_one also takes null

  // The definition, one window at a time.
  template <class T>
  DETOPS_INLINE void pool_one(const Voxel& out) const {
    using Acc = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
    const T* plane = input.array.as<T>() + input.offset(out.image, out.channel, 0);
    const Taps zs = window.axis[0].taps(out.z, input.size[0]);
    const Taps ys = window.axis[1].taps(out.y, input.size[1]);
    const Taps xs = window.axis[2].taps(out.x, input.size[2]);
    Acc best = kLowest<Acc>;
    int64_t argmax = kNoIndex;
    for (int64_t z = zs.begin; z < zs.end; z += zs.step) {
      for (int64_t y = ys.begin; y < ys.end; y += ys.step) {
        for (int64_t x = xs.begin; x < xs.end; x += xs.step) {
          const int64_t pixel = input.pixel(z, y, x);
          const Acc value = static_cast<Acc>(plane[pixel * input.pixel_stride]);
          if (argmax < 0 || Order<Acc>::beats(value, best) ||
              (indexing.as_torch && value != value)) {
            best = value;
            argmax = pixel;
          }
        }
      }
    }
    output.array.as<T>()[output.offset(out)] = static_cast<T>(best);
    if (indices) {
      indices[output.offset(out)] = indexing.index(input, out.image, out.channel, argmax);
    }
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct MaxPoolBackward {
  Volume grad_output;
  const int64_t* indices;  // row-major, and laid out like `grad_output`
  Indexing indexing;
  Window window;
  Volume grad_input;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
