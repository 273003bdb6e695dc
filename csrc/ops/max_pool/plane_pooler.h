// The usual windows on one float32 plane without NaN, in x86 vectors.
//
// Shifted loads straddle cache lines, and cost more than the maxima do. Here rows are pooled into
// aligned lines, and a line slides along itself in registers. Masks stand in for padding.
#pragma once

#include <vector>

#include "cpu/lanes.h"
#include "cpu/order.h"
#include "ops/max_pool/patch.h"
#include "ops/max_pool/sliding_window.h"

#ifdef DETOPS_X86_SIMD
namespace detops {
inline namespace DETOPS_ISA {

class PlanePooler {
 public:
  // Writes the patch's rows of `width` maxima, and returns whether it could.
  bool try_pool(const Volume& input, const Window& window, const Patch& patch, int64_t width,
                float lowest, float* out) {
    const WindowAxis& down = window.axis[1];
    const int64_t top = down.start(patch.y), begin = greater<int64_t>(top, 0);
    const int64_t count = lesser(top + down.span(patch.rows), input.size[1]) - begin;
    if (patch.lanes > 1 || !suits(window) || count <= 0 || patch.z >= input.size[0]) return false;
    const float* first = packed(patch.strip(input, patch.z, begin, count), widened_);
    if (has_nan(first, count * input.size[2])) return false;
    pool({first, count, input.size[2], top - begin, lowest}, window, patch.rows, width, out);
    return true;
  }

 private:
  using V = Vec<float>;

  static constexpr int kWidth = kLanes<V>, kMostSteps = 4;

  // The rows of the input under a patch.
  struct Rows {
    const float* first;
    int64_t count, width;
    int64_t top;  // where the first window starts, counted from `first`
    float padding;
  };

  static bool suits(const Window& window) {
    const auto& [deep, down, across] = window.axis;
    return window.is_planar() && down.dilation == 1 && across.dilation == 1 && across.stride <= 2 &&
           across.kernel > 1 && across.kernel <= 1 << kMostSteps;
  }

  void pool(const Rows& rows, const Window& window, int64_t height, int64_t width, float* out) {
    const auto& [deep, down, across] = window.axis;
    const int64_t vectors =
        ceil_div(greater(across.pad + rows.width, width * across.stride), kWidth * across.stride) *
        across.stride;
    mask_padding(across.pad, rows.width, vectors);
    V* lines = lines_.reserve(height * vectors);
    if (down.stride == 1 && down.kernel > 3) {
      slide_down(rows, across.pad, down.kernel, height, lines);
    } else {
      pool_down(rows, across.pad, down, height, lines);
    }
    with_constant<kMostSteps>(
        std::bit_width(static_cast<unsigned>(across.kernel - 1)), [&](auto steps) {
          with_constant<2>(across.stride, [&](auto stride) {
            slide_along<steps(), stride()>(lines, across.kernel, height, width, out);
          });
        });
  }

  void mask_padding(int64_t pad, int64_t width, int64_t vectors) {
    if (pad == masked_pad_ && vectors == std::ssize(masks_)) return;
    masked_pad_ = pad;
    masks_.clear();
    for (int64_t x = -pad; std::ssize(masks_) < vectors; x += kWidth) {
      masks_.emplace_back(Span{static_cast<int>(clamp<int64_t>(-x, 0, kWidth)),
                               static_cast<int>(clamp<int64_t>(width - x, 0, kWidth))});
    }
  }

  void pool_down(const Rows rows, int64_t pad, const WindowAxis down, int64_t height,
                 V* lines) const {
    const int64_t ahead = height * down.stride * rows.width;
    for (int64_t top = rows.top; height-- > 0; top += down.stride) {
      const int64_t begin = clamp<int64_t>(top, 0, rows.count),
                    count = lesser(top + down.kernel, rows.count) - begin;
      const float* column = rows.first + begin * rows.width - pad;
      for (const LaneMask mask : masks_) {
        V best(rows.padding);
        for (int64_t k = 0; k < count; ++k) {
          __builtin_prefetch(column + k * rows.width + ahead, 0, 2);
          best = greater(best, mask.load(column + k * rows.width));
        }
        *lines++ = mask.keep(best, rows.padding);
        column += kWidth;
      }
    }
  }

  void slide_down(const Rows rows, int64_t pad, int64_t kernel, int64_t height, V* lines) const {
    const int64_t vectors = std::ssize(masks_);
    const V padding(rows.padding);
    const float* column = rows.first - pad;
    for (const LaneMask mask : masks_) {
      const auto line = [=](int64_t y) -> V& { return lines[y * vectors]; };
      slide_window(
          kernel, rows.top, height, rows.count, padding,
          [=](V best, int64_t y) { return greater(best, mask.load(column + y * rows.width)); },
          line, [=](int64_t y, V a, V b) { line(y) = mask.keep(greater(a, b), padding); });
      ++lines, column += kWidth;
    }
  }

  // Each step doubles the pixels that a lane covers, and the last makes up the kernel. A line is
  // taken from right to left, since a lane needs those after it.
  template <int kSteps, int kStride>
  void slide_along(const V* line, int64_t kernel, int64_t height, int64_t width, float* out) const {
    LaneShift shifts[kSteps];
    for (int i = 0; i < kSteps; ++i) shifts[i] = LaneShift(lesser<int>(1 << i, kernel - (1 << i)));
    const int64_t vectors = std::ssize(masks_);
    for (int64_t room = height * width; room > 0; room -= width, out += width, line += vectors) {
      V after[kSteps];
      std::fill_n(after, kSteps, V(kLowest<float>));
      const auto slide = [&](V values) {
        DETOPS_UNROLL
        for (int i = 0; i < kSteps; ++i) {
          const V shifted = shifts[i](values, after[i]);
          after[i] = values;
          values = greater(values, shifted);
        }
        return values;
      };
      for (int64_t i = vectors - kStride; i >= 0; i -= kStride) {
        V maxima = slide(line[i + kStride - 1]);
        if constexpr (kStride == 2) maxima = even_lanes(slide(line[i]), maxima);
        // Lanes past the row fall on later rows, which overwrite them.
        const int64_t x = i / kStride * kWidth;
        if (x >= width) continue;
        x + kWidth <= room ? maxima.store(out + x) : maxima.store(out + x, room - x);
      }
    }
  }

  std::vector<LaneMask> masks_;  // by vector of a line
  int64_t masked_pad_ = 0;
  Buffer<float> widened_;
  Buffer<V> lines_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
#endif
