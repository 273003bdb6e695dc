// The overlaps of two sets of boxes, of any shape and by any metric: every pair, or row against
// row.
#pragma once

#include "core/box_format.h"
#include "core/overlap.h"
#include "core/target.h"

namespace detops {

struct BoxPairs {
  Array first, second;  // [batch, rows, ...] and [batch, columns, ...], of one dtype
  BoxFormat format;
  Measure<double> measure;
  bool paired;  // if so, batch and columns are 1, and `second` has `rows` boxes too
  int64_t batch, rows, columns;

  template <class Body>
  void with_shape(Body body) const {
    detops::with_shape(BoxShapes{}, format, first.dtype, body);
  }

  template <BoxShape Shape>
  DETOPS_INLINE Shape first_at(int64_t index) const {
    return read_box<Shape>(first, format, index);
  }

  template <BoxShape Shape>
  DETOPS_INLINE Shape second_at(int64_t index) const {
    return read_box<Shape>(second, format, index);
  }
};

struct BoxOverlap : BoxPairs {
  Array output;  // [batch, rows, columns]; of the boxes' dtype, or float32 for rotated ones

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// The gradient of `first`. That of `second` is the same task with the two swapped.
struct BoxOverlapBackward : BoxPairs {
  Array grad;  // [batch, rows, columns], with these strides
  int64_t image_stride, row_stride, column_stride;
  Array grad_first;  // like `first`

  DETOPS_INLINE int64_t grad_index(int64_t image, int64_t row, int64_t column) const {
    return image * image_stride + row * row_stride + column * column_stride;
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
