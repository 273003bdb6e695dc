// Windows of stride 1 on a Block of adjacent channels, read and written in place.
#pragma once

#include "cpu/order.h"
#include "ops/max_pool/patch.h"
#include "ops/max_pool/sliding_window.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc>
class BlockPooler {
 public:
  static bool suits(const Volume& input, const Window& window, const Patch& patch) {
    const auto slides = [](const WindowAxis& axis) {
      return axis.stride == 1 && axis.dilation == 1;
    };
    return patch.lanes == kLanes<Pack> && !input.array.dtype.integral() &&
           patch.z < input.size[0] && window.is_planar() && slides(window.axis[1]) &&
           slides(window.axis[2]);
  }

  template <class T>
  void pool(const Volume& input, const Window& window, const Volume& output, const Patch& patch) {
    const int64_t height = patch.rows;
    const WindowAxis down = window.axis[1], across = window.axis[2];
    const int64_t width = input.size[2];
    const int64_t in_step = input.pixel_stride, out_step = output.pixel_stride;
    const Pack padding(kLowest<Acc>);
    Pack* lines = lines_.reserve(height * width);
    Pack* parts = parts_.reserve(output.size[2]);

    const T* from = patch.strip(input, patch.z, 0, 0).first.as<T>();
    for (int64_t x = 0; x < width; ++x, from += in_step) {
      const auto line = [=](int64_t y) -> Pack& { return lines[y * width + x]; };
      slide_window(
          down.kernel, down.start(patch.y), height, input.size[1], padding,
          [=](const Pack& best, int64_t y) {
            return Order<Pack>::max(best, load<Pack>(from + y * width * in_step));
          },
          line, [=](int64_t y, const Pack& a, const Pack& b) { line(y) = Order<Pack>::max(a, b); });
    }

    T* to = patch.strip(output, patch.z, patch.y, height).first.as<T>();
    for (int64_t y = 0; y < height; ++y, lines += width, to += output.size[2] * out_step) {
      slide_window(
          across.kernel, across.start(0), output.size[2], width, padding,
          [=](const Pack& best, int64_t x) { return Order<Pack>::max(best, lines[x]); },
          [=](int64_t x) -> Pack& { return parts[x]; },
          [=](int64_t x, const Pack& a, const Pack& b) {
            store_as(to + x * out_step, Order<Pack>::max(a, b), false);
          });
    }
  }

 private:
  using Pack = Block<Acc>;

  Buffer<Pack> lines_, parts_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
