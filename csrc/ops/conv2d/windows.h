// Copies the windows of a run of output pixels, so that a convolution becomes a matrix product.
#pragma once

#include <span>
#include <vector>

#include "ops/conv2d/routes.h"

namespace detops {
inline namespace DETOPS_ISA {

// Up to one vector of neighbouring output pixels, for one column of the window. It serves every row
// of the window and every channel.
struct Piece {
  int64_t from, to;            // in the first channel of the input, and in the panels
  int row;                     // of the input, for the window's first
  Span on_map;                 // the lanes that do not read padding
  native::LaneMask low, high;  // those lanes in the input, where a stride of 2 takes two vectors
};

// For planar maps: panels of [channel and tap, pixel].
class WindowPanels {
 public:
  // Returns the panels of `count` pixels, `width` in each. `first` counts through the batch.
  const float* pack(const Conv2d& task, int64_t first, int count, int width = kPanelWidth) {
    width_ = width;
    // Each piece stores a whole vector, whose spare lanes a later one overwrites.
    stride_ = task.depth() * width + kCacheLine / sizeof(float);
    float* panels = panels_.reserve(ceil_div(count, width) * stride_);
    plan(task, first, count);
    with_constant<3>(min_of(task.x.stride, 3), [&](auto stride) { copy<stride>(task, panels); });
    return panels;
  }

  int64_t stride() const { return stride_; }

 private:
  void plan(const Conv2d& task, int64_t first, int count) {
    const int64_t width = task.is_pointwise() ? task.output.area() : task.output.width;
    const int height = task.is_pointwise() ? 1 : task.output.height;
    const int step = task.x.stride, wide = min_of(step, 2);
    pieces_.clear();
    for (int tap = 0; tap < task.x.kernel; ++tap) {
      int64_t image = first, x = unravel(image, width), y = unravel(image, height);
      for (int column = 0; column < count;) {
        const int room = min_of(width_ - column % width_, count - column);
        const int lanes = static_cast<int>(min_of<int64_t>(min_of(kFloatLanes, room), width - x));
        Piece& piece = pieces_.emplace_back();
        piece.to = column / width_ * stride_ + int64_t{tap} * width_ + column % width_;
        piece.from = x, piece.row = 0, piece.on_map = {0, lanes};
        if (!task.is_pointwise()) {  // or else the whole plane is one row
          const int start = task.x.position(static_cast<int>(x), tap);
          piece.row = task.y.position(static_cast<int>(y), 0);
          piece.from = int64_t{piece.row} * task.input.width + start;
          if (start < 0 || start + int64_t{lanes} * step > task.input.width) {
            piece.on_map = where_between(piece.on_map, int64_t{0}, task.input.width - int64_t{1},
                                         [&](int64_t lane) { return start + lane * step; });
          }
        }
        piece.from += image * task.input.image_stride;
        const auto mask = [&](int shift) {
          const Span read{piece.on_map.begin * wide - shift,
                          (piece.on_map.end - 1) * wide + 1 - shift};
          const Span held = read.intersect({0, kFloatLanes});
          return native::LaneMask(held.empty() ? Span{} : held);
        };
        piece.low = mask(0), piece.high = mask(kFloatLanes);
        column += lanes, x += lanes;
        if (x == width) x = 0, ++y;
        if (y == height) y = 0, ++image;
      }
    }
  }

  // A kStride of 3 stands for any stride of 3 or more.
  template <int kStride>
  DETOPS_FLATTEN void copy(const Conv2d task, float* panels) const {
    const Maps& input = task.input;
    const std::span<const Piece> pieces = pieces_;
    const int64_t step = int64_t{task.x.kernel} * width_;
    // With only a few planes, the hardware's own prefetcher keeps up.
    const int64_t ahead = input.channels > 8 ? 4 * input.channel_stride : 0;
    for (int64_t channel = 0; channel < input.channels; ++channel) {
      for (int i = 0; i < task.y.kernel; ++i, panels += step) {
        const int down = i * task.y.dilation;
        const float* plane = input.at<float>(0, channel) + int64_t{down} * input.width;
        for (const Piece& piece : pieces) {
          const float* from = plane + piece.from;
          FloatVec values(0);
          if (Span{0, input.height}.contains(piece.row + down)) {
            __builtin_prefetch(from + ahead);
            if constexpr (kStride == 1) {
              values = piece.low.load(from);
            } else if constexpr (kStride == 2) {
              __builtin_prefetch(from + ahead + kFloatLanes);
              values =
                  native::even_lanes(piece.low.load(from), piece.high.load(from + kFloatLanes));
            } else {
              for (int lane = piece.on_map.begin; lane < piece.on_map.end; ++lane) {
                values.lanes[lane] = from[int64_t{lane} * task.x.stride];
              }
            }
          }
          store(panels + piece.to, values);
        }
      }
    }
  }

  std::vector<Piece> pieces_;
  Buffer<float> panels_;
  int64_t stride_ = 0;
  int width_ = 0;
};

// copy_floats and zero_floats may write up to a vector past `count`.
DETOPS_INLINE void copy_floats(const float* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kFloatLanes < count; i += kFloatLanes) store(to + i, load<FloatVec>(from + i));
  store(to + i, load_up_to(count - i, from + i));
}

DETOPS_INLINE void zero_floats(int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kFloatLanes) store(to + i, FloatVec(0));
}

DETOPS_INLINE void copy_window(const Conv2d& task, int64_t image, int y, int x, float* to) {
  const Maps& input = task.input;
  // Without dilation or padding, a row of the window is adjacent in memory.
  const bool is_whole = input.pixel_stride == input.channels && task.x.dilation == 1 &&
                        task.x.position(x, 0) >= 0 &&
                        task.x.position(x, task.x.kernel) <= input.width;
  const int taps_at_once = is_whole ? task.x.kernel : 1;
  const int64_t count = taps_at_once * input.channels;
  for (int i = 0; i < task.y.kernel; ++i) {
    for (int j = 0; j < task.x.kernel; j += taps_at_once, to += count) {
      const int row = task.y.position(y, i), column = task.x.position(x, j);
      if (Span{0, input.height}.contains(row) && Span{0, input.width}.contains(column)) {
        copy_floats(input.at<float>(image, 0, row, column), count, to);
      } else {
        zero_floats(count, to);
      }
    }
  }
}

// For channels_last: rows of [tap and channel]. `first` counts through the batch. The task is a
// copy, so that no store can change it.
DETOPS_FLATTEN inline void copy_windows(const Conv2d task, int64_t first, int count, float* to,
                                        int64_t stride) {
  int x = static_cast<int>(unravel(first, task.output.width));
  int y = static_cast<int>(unravel(first, task.output.height));
  for (int64_t image = first; count > 0; --count, to += stride) {
    copy_window(task, image, y, x, to);
    if (++x == task.output.width) x = 0, ++y;
    if (y == task.output.height) y = 0, ++image;
  }
}

}  // namespace DETOPS_ISA
}  // namespace detops
