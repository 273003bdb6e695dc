// Resizes a mask on the CPU, a row of the image at a time.
#pragma once

#include <utility>

#include "cpu/buffer.h"
#include "ops/paste_masks/resize.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc, class Coord>
class RowResizer {
 public:
  // Calls write(y, columns, values) for each of `rows` that lies in the mask's window.
  template <Resizable Mask, class Write>
  void resize(const Mask& mask, Span rows, Write write) {
    const auto row_of = [&](int y) { return [&mask, y](auto x) { return mask.along_row(y, x); }; };
    resize(mask, rows, row_of, write);
  }

  // The same, where row_of(y)(x) is a quicker way to mask.along_row(y, x).
  template <Resizable Mask, class RowOf, class Write>
  void resize(const Mask& mask, Span rows, RowOf row_of, Write write) {
    const Span ys = mask.window().rows.intersect(rows), xs = mask.window().columns;
    if (ys.empty() || xs.empty()) return;
    const int width = xs.size();

    // A row of the mask is stretched once, for all the image rows that blend it.
    Sample<Coord>* sources = sources_.reserve(width);
    for (int i = 0; i < width; ++i) sources[i] = mask.source_column(xs.begin + i);
    const auto stretch = [&](int y, Acc* to) {
      const auto row = row_of(y);
      for (int i = 0; i < width; ++i) to[i] = row(sources[i]);
    };
    Acc *upper = lines_.reserve(3 * width), *lower = upper + width, *line = lower + width;
    for (int y = ys.begin, upper_row = INT32_MIN; y < ys.end; ++y) {
      const Sample<Coord> source = mask.source_row(y);
      if (source.low != upper_row) {
        if (source.low == upper_row + 1) {
          std::swap(upper, lower);
        } else {
          stretch(source.low, upper);
        }
        stretch(source.low + 1, lower);
        upper_row = source.low;
      }
      for (int i = 0; i < width; ++i) line[i] = blend(upper[i], lower[i], source);
      write(y, xs, line);
    }
  }

 private:
  Buffer<Sample<Coord>> sources_;
  Buffer<Acc> lines_;
};

template <class Acc>
DETOPS_INLINE void flag_above(Acc threshold, const Acc* values, int count,
                              uint8_t* __restrict flags) {
  for (int i = 0; i < count; ++i) flags[i] = values[i] > threshold;
}

}  // namespace DETOPS_ISA
}  // namespace detops
