// Encodes a mask that arrives row by row, although its runs go down the columns. Nothing is
// transposed: the bits in which a row differs from the one above are the boundaries of
// Note [Run boundaries], and a counting sort puts them in order.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "core/rle.h"
#include "cpu/pack_row.h"

namespace detops {
inline namespace DETOPS_ISA {

// Keeps its memory from one mask to the next.
class RunEncoder {
 public:
  // Every row of `window` must follow. The pixels outside it have the value `background`.
  void start(Rectangle window, bool background) {
    window_ = window;
    background_ = any_above_ = background;
    y_ = window.rows.begin;
    width_ = window.rows.empty() ? 0 : max_of(window.columns.size(), 0);
    row_.resize(ceil_div(width_, kWordBits));
    fill_with_background();
    above_ = row_;
    flips_.clear();
    ends_.assign(width_ + 1, 0);
  }

  DETOPS_INLINE void add_row(const uint8_t* pixels) {
    const bool any = pack_row(pixels, width_, row_.data());
    // Most rows are empty, like the one above them.
    if (std::exchange(any_above_, any) || any) record_flips();
    ++y_;
  }

  std::string finish(int height, int width) {
    fill_with_background();
    record_flips();
    ends_[0] = background_;  // a set background adds a boundary at pixel 0
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    boundaries_.assign(ends_.back(), 0);
    for (const auto [x, y] : flips_) {
      boundaries_[ends_[x]++] = (window_.columns.begin + x) * height + y;
    }
    return rle_text(boundaries_, height * width);
  }

 private:
  struct Flip {
    int x, y;
  };

  void fill_with_background() {
    std::ranges::fill(row_, background_ ? ~uint64_t{0} : 0);
    if (width_ % kWordBits != 0) row_.back() >>= kWordBits - width_ % kWordBits;
  }

  DETOPS_INLINE void record_flips() {
    for (int i = 0, count = static_cast<int>(row_.size()); i < count; ++i) {
      for (uint64_t flips = row_[i] ^ above_[i]; flips != 0; flips &= flips - 1) {
        const int x = i * kWordBits + std::countr_zero(flips);
        flips_.push_back({x, y_});
        ++ends_[x + 1];
      }
    }
    row_.swap(above_);
  }

  Rectangle window_;
  bool background_, any_above_;
  int y_, width_;
  std::vector<uint64_t> row_, above_;
  std::vector<Flip> flips_;
  // ends_[x + 1] counts the flips of column x, until `finish` turns the counts into offsets.
  std::vector<int64_t> ends_;
  std::vector<int32_t> boundaries_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
