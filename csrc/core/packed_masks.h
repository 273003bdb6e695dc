// Masks at one bit a pixel, on which overlaps are exact counts.
#pragma once

#include <cstring>

#include "core/bits.h"
#include "core/box.h"
#include "core/span.h"
#include "core/target.h"

namespace detops {

// The bounds of a mask's pixels, as a shape that suppression can index. x2 and y2 are one past the
// last pixel, and an empty mask has all four at 0. Coord is double, or a vector of them.
template <class T>
struct MaskBox {
  using Coord = T;
  static constexpr int kValues = 6;

  Coord x1, y1, x2, y2, pixels, index;

  static DETOPS_INLINE MaskBox from(const Coord* v) { return {v[0], v[1], v[2], v[3], v[4], v[5]}; }

  DETOPS_INLINE Coord area() const { return pixels; }
  DETOPS_INLINE bool finite() const { return pixels == pixels; }
  DETOPS_INLINE bool inverted() const { return false; }
  DETOPS_INLINE Box<Coord> bounds() const { return {x1, y1, x2, y2}; }
};

// Pixel x of a row is bit x % 64 of word x / 64. Only the rows within a mask's box are written.
struct PackedMasks {
  uint64_t* words = nullptr;  // [masks, height, words_per_row]
  int height = 0, words_per_row = 0;

  DETOPS_INLINE uint64_t* row(int64_t mask, int y) const {
    return words + (mask * height + y) * words_per_row;
  }
};

// Dense [count, height, width] bytes. A pixel is set if its byte is not 0.
struct ByteMasks {
  uint8_t* pixels;
  int64_t count;
  int height, width;
  bool zeroed = false;  // of an output: whether it starts as zeros

  DETOPS_INLINE int64_t area() const { return int64_t{height} * width; }

  DETOPS_INLINE uint8_t* row(int64_t mask, int y) const {
    return pixels + (mask * height + y) * width;
  }

  void clear(int64_t mask, Span rows) const {
    if (!zeroed) std::memset(row(mask, rows.begin), 0, int64_t{rows.size()} * width);
  }
};

// What some rows of a mask hold.
struct MaskSummary {
  Rectangle bounds;
  int64_t pixels = 0;

  DETOPS_INLINE MaskSummary operator+(const MaskSummary& other) const {
    return {{bounds.rows.hull(other.bounds.rows), bounds.columns.hull(other.bounds.columns)},
            pixels + other.pixels};
  }
};

// The task of packing masks and finding their bounds. Each of the three outputs is skipped if its
// pointer is null.
struct PackMasks {
  ByteMasks masks;
  PackedMasks packed;
  MaskBox<double>* boxes;  // [count]
  Box<float>* corners;     // [count]: the first and the last pixel, or all 0

  DETOPS_INLINE void write(int64_t mask, const MaskSummary& summary) const {
    const bool empty = summary.pixels == 0;
    const auto [y, x] = empty ? Rectangle{} : summary.bounds;
    if (boxes) {
      boxes[mask] = {1.0 * x.begin, 1.0 * y.begin,        1.0 * x.end,
                     1.0 * y.end,   1.0 * summary.pixels, 1.0 * mask};
    }
    if (corners) {
      corners[mask] = {1.f * x.begin, 1.f * y.begin, 1.f * (x.end - !empty),
                       1.f * (y.end - !empty)};
    }
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// The words in which the bounds of two masks overlap. Only these can hold pixels of both.
class SharedWords {
 public:
  DETOPS_INLINE SharedWords(const PackedMasks& first, const MaskBox<double>& a,
                            const PackedMasks& second, const MaskBox<double>& b)
      : stride_(first.words_per_row) {
    const auto top = static_cast<int>(max_of(a.y1, b.y1));
    const auto left = static_cast<int>(max_of(a.x1, b.x1));
    const auto right = static_cast<int>(min_of(a.x2, b.x2));
    rows_ = right > left ? static_cast<int>(min_of(a.y2, b.y2)) - top : 0;
    words_ = ceil_div(right, kWordBits) - left / kWordBits;
    a_ = first.row(static_cast<int64_t>(a.index), top) + left / kWordBits;
    b_ = second.row(static_cast<int64_t>(b.index), top) + left / kWordBits;
  }

  // The pixels in common, in every `step`-th row from `first` on.
  DETOPS_INLINE int64_t count(int first = 0, int step = 1) const {
    int64_t total = 0;
    for (int64_t y = first; y < rows_; y += step) {
      const uint64_t *a = a_ + y * stride_, *b = b_ + y * stride_;
      for (int i = 0; i < words_; ++i) total += count_bits(a[i] & b[i]);
    }
    return total;
  }

 private:
  const uint64_t *a_, *b_;
  int stride_, rows_, words_;
};

}  // namespace detops
