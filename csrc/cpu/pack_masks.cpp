#include <algorithm>

#include "core/packed_masks.h"
#include "cpu/buffer.h"
#include "cpu/pack_row.h"
#include "cpu/parallel.h"

namespace detops {
namespace {

// Reading the bytes takes nearly all the time, since most rows of a mask are empty.
void pack_mask(const PackMasks& task, int64_t mask, Buffer<uint64_t>& scratch) {
  const ByteMasks masks = task.masks;
  const int count = ceil_div(masks.width, kWordBits);
  uint64_t *words = scratch.reserve(2 * count), *any_row = words + count;
  std::fill_n(any_row, count, 0);
  MaskSummary summary;
  auto& [rows, columns] = summary.bounds;
  for (int y = 0; y < masks.height; ++y) {
    if (!pack_row(masks.row(mask, y), masks.width, words)) continue;
    for (int i = 0; i < count; ++i) {
      any_row[i] |= words[i];
      summary.pixels += count_bits(words[i]);
    }
    if (task.packed.words) {
      uint64_t* row = task.packed.row(mask, y);
      if (!rows.empty()) std::fill(task.packed.row(mask, rows.end), row, 0);
      std::copy_n(words, count, row);
    }
    rows = rows.hull({y, y + 1});
  }
  for (int i = 0; i < count; ++i) {
    columns = columns.hull({i * kWordBits + std::countr_zero(any_row[i]),
                            i * kWordBits + static_cast<int>(std::bit_width(any_row[i]))});
  }
  task.write(mask, summary);
}

}  // namespace

template <>
void PackMasks::run<kTarget>(Context&) const {
  parallel_for<Buffer<uint64_t>>(
      masks.count, 50 + masks.area() / 8.0,
      [&](int64_t mask, auto& scratch) { pack_mask(*this, mask, scratch); });
}

}  // namespace detops
