// The usual windows on one plane without NaN, in vectors of float32.
//
// Rows are pooled into aligned lines, and a line then slides along itself in registers. Masks stand
// in for padding, so nothing is copied.
#pragma once

#include <array>
#include <utility>
#include <vector>

#include "cpu/order.h"
#include "ops/max_pool/patch.h"
#include "ops/max_pool/sliding_window.h"

namespace detops {
inline namespace DETOPS_ISA {

class PlanePooler {
 public:
  // Writes the patch's rows of `width` maxima, and returns whether it could.
  bool try_pool(const Volume& input, const Window& window, const Patch& patch, int64_t width,
                float lowest, float* out) {
    const WindowAxis& down = window.axis[1];
    const int64_t top = down.start(patch.y), begin = max_of<int64_t>(top, 0);
    const int64_t count = min_of(top + down.span(patch.rows), input.size[1]) - begin;
    if (patch.lanes > 1 || !suits(window) || count <= 0 || patch.z >= input.size[0]) return false;
    const float* first = packed(patch.strip(input, patch.z, begin, count), widened_);
    if (has_nan(first, count * input.size[2])) return false;
    pool({first, count, input.size[2], top - begin, lowest}, window, patch.rows, width, out);
    return true;
  }

 private:
  using V = Vec<float>;
  using Pack = Block<float>;
  using LaneMask = native::LaneMask;
  using LaneShift = native::LaneShift;

  static constexpr int kWidth = kLanes<V>, kWidestKernel = 16;

  // The rows of the input under a patch.
  struct Rows {
    const float* first;
    int64_t count, width;
    int64_t top;  // where the first window starts, counted from `first`
    float padding;
  };

  // Which lanes of a Pack of a line are pixels, and not padding.
  struct Mask {
    LaneMask part[Pack::kVectors];

    // Leaves any value in the lanes of padding.
    DETOPS_INLINE Pack take(const Pack& best, const float* from) const {
      return Pack::generate(
          [&](int i) { return max_of(best.part[i], V(part[i].load(from + i * kWidth))); });
    }

    DETOPS_INLINE Pack finish(const Pack& a, const Pack& b, float padding) const {
      return Pack::generate([&](int i) -> V {
        return part[i].keep(max_of(a.part[i], b.part[i]).lanes, V(padding).lanes);
      });
    }
  };

  static bool suits(const Window& window) {
    const auto& [deep, down, across] = window.axis;
    return window.is_planar() && down.dilation == 1 && across.dilation == 1 && across.stride <= 2 &&
           across.kernel <= kWidestKernel;
  }

  void pool(const Rows& rows, const Window& window, int64_t height, int64_t width, float* out) {
    const auto& [deep, down, across] = window.axis;
    mask_padding(across.pad, rows.width, ceil_div(across.span(width), kLanes<Pack>));
    Pack* lines = lines_.reserve(height * std::ssize(masks_) + 1);  // loads run past a line's end
    if (down.stride == 1 && down.kernel > 3) {
      slide_down(rows, across.pad, down.kernel, height, lines);
    } else {
      pool_down(rows, across.pad, down, height, lines);
    }
    with_constant<kWidestKernel>(across.kernel, [&](auto kernel) {
      with_constant<2>(across.stride, [&](auto stride) {
        slide_along<kernel(), stride()>(lines, height, width, out);
      });
    });
  }

  void mask_padding(int64_t pad, int64_t width, int64_t blocks) {
    const std::array shape{pad, width, blocks};
    if (shape == std::exchange(masked_shape_, shape)) return;
    masks_.resize(blocks);
    const auto lane = [](int64_t x) { return static_cast<int>(clamp<int64_t>(x, 0, kWidth)); };
    int64_t x = -pad;
    for (Mask& mask : masks_) {
      for (LaneMask& part : mask.part) {
        part = LaneMask(Span{lane(-x), lane(width - x)});
        x += kWidth;
      }
    }
  }

  void pool_down(const Rows rows, int64_t pad, const WindowAxis down, int64_t height,
                 Pack* lines) const {
    const int64_t ahead = height * down.stride * rows.width;
    for (int64_t top = rows.top; height-- > 0; top += down.stride) {
      const int64_t begin = clamp<int64_t>(top, 0, rows.count);
      const int64_t count = min_of(top + down.kernel, rows.count) - begin;
      const float* column = rows.first + begin * rows.width - pad;
      for (const Mask& mask : masks_) {
        Pack best(rows.padding);
        for (int64_t k = 0; k < count; ++k) {
          prefetch<Pack>(column + k * rows.width + ahead);
          best = mask.take(best, column + k * rows.width);
        }
        *lines++ = mask.finish(best, best, rows.padding);
        column += kLanes<Pack>;
      }
    }
  }

  void slide_down(const Rows rows, int64_t pad, int64_t kernel, int64_t height, Pack* lines) const {
    const int64_t blocks = std::ssize(masks_);
    const float* column = rows.first - pad;
    for (const Mask& mask : masks_) {
      const auto line = [=](int64_t y) -> Pack& { return lines[y * blocks]; };
      slide_window(
          kernel, rows.top, height, rows.count, Pack(rows.padding),
          [=](const Pack& best, int64_t y) { return mask.take(best, column + y * rows.width); },
          line,
          [=](int64_t y, const Pack& a, const Pack& b) {
            line(y) = mask.finish(a, b, rows.padding);
          });
      ++lines;
      column += kLanes<Pack>;
    }
  }

  // Shifted loads give each lane the maximum of kLoads pixels. Each shift in registers doubles
  // that, until it covers the kernel. A line runs from right to left, since a lane needs those
  // after it.
  template <int kKernel, int kStride>
  DETOPS_OUTLINE void slide_along(const Pack* lines, int64_t height, int64_t width,
                                  float* out) const {
    constexpr int kLoads = min_of(kKernel, native::kMaxShiftedLoads);
    constexpr int kSteps = std::bit_width((kKernel - 1u) / kLoads);
    static_assert(kKernel <= kLoads + kWidth || kKernel <= 2 * kWidth, "a shift exceeds a vector");
    std::array<LaneShift, kSteps> shifts;
    for (int i = 0; i < kSteps; ++i) {
      shifts[i] = LaneShift(min_of(kLoads << i, kKernel - (kLoads << i)));
    }
    const int64_t length = (width - 1) * kStride + kKernel - kLoads + 1;
    const int64_t vectors = ceil_div(length, kWidth * kStride) * kStride;
    const int64_t blocks = std::ssize(masks_);
    for (int64_t room = height * width; room > 0; room -= width, out += width, lines += blocks) {
      const float* line = reinterpret_cast<const float*>(lines);
      std::array<V, kSteps> after{};  // affects only lanes past the last window
      const auto slide = [&](int64_t vector) {
        V values = load<V>(line + vector * kWidth);
        DETOPS_UNROLL
        for (int i = 1; i < kLoads; ++i) {
          values = max_of(values, load<V>(line + vector * kWidth + i));
        }
        DETOPS_UNROLL
        for (int i = 0; i < kSteps; ++i) {
          const V shifted = shifts[i](values.lanes, after[i].lanes);
          after[i] = values;
          values = max_of(values, shifted);
        }
        return values;
      };
      for (int64_t i = vectors - kStride; i >= 0; i -= kStride) {
        V maxima = slide(i + kStride - 1);
        if constexpr (kStride == 2) maxima = native::even_lanes(slide(i).lanes, maxima.lanes);
        // Lanes past the row fall on later rows, which overwrite them.
        const int64_t x = i / kStride * kWidth;
        if (x < width) store_up_to(room - x, out + x, maxima);
      }
    }
  }

  std::vector<Mask> masks_;
  std::array<int64_t, 3> masked_shape_{};
  Buffer<float> widened_;
  Buffer<Pack> lines_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
