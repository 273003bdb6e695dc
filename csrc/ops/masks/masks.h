// What is done with whole binary masks: their overlaps, and COCO's run-length encoding.
#pragma once

#include "core/overlap.h"
#include "core/packed_masks.h"
#include "core/rle.h"

namespace detops {

struct MaskOverlap {
  PackedMasks first, second;
  const MaskBox<double>*first_boxes, *second_boxes;
  int64_t rows, columns;
  Metric metric;
  float* output;  // [rows, columns]

  DETOPS_INLINE SharedWords shared_words(int64_t row, int64_t column) const {
    return {first, first_boxes[row], second, second_boxes[column]};
  }

  DETOPS_INLINE void write(int64_t row, int64_t column, int64_t shared) const {
    output[row * columns + column] = static_cast<float>(
        area_ratio<double>(metric, shared, first_boxes[row].pixels, second_boxes[column].pixels));
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct EncodeRle {
  ByteMasks masks;
  bool transposed;     // if so, their rows are the columns, and memory is in the order of the runs
  std::string* texts;  // [count], on the host

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct DecodeRle {
  const int32_t* boundaries;  // of one mask after another; see Note [Run boundaries]
  const int64_t* starts;      // [count + 1]: where each mask's begin
  ByteMasks masks;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
