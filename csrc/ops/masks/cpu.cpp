#include "cpu/parallel.h"
#include "cpu/run_encoder.h"
#include "ops/masks/masks.h"

namespace detops {
namespace {

// Marks where each column flips, and then lets every row inherit from the one above. So memory is
// written along the rows, although the runs go down the columns.
void decode(const DecodeRle& task, int64_t mask) {
  const int height = task.masks.height, width = task.masks.width;
  uint8_t* pixels = task.masks.row(mask, 0);
  task.masks.clear(mask, {0, height});
  Rectangle bounds;
  const int64_t last = task.starts[mask + 1];
  for (int64_t i = task.starts[mask]; i < last; i += 2) {
    const int end = i + 1 < last ? task.boundaries[i + 1] : height * width;
    for (int at = task.boundaries[i]; at < end;) {
      const int x = at / height, top = at - x * height, bottom = min_of(end - x * height, height);
      pixels[top * width + x] ^= 1;
      if (bottom < height) pixels[bottom * width + x] ^= 1;
      bounds = {bounds.rows.hull({top, min_of(bottom + 1, height)}),
                bounds.columns.hull({x, x + 1})};
      at += bottom - top;
    }
  }
  for (int y = bounds.rows.begin + 1; y < bounds.rows.end; ++y) {
    uint8_t* __restrict row = pixels + y * width + bounds.columns.begin;
    const uint8_t* above = pixels + (y - 1) * width + bounds.columns.begin;
    for (int x = 0, count = bounds.columns.size(); x < count; ++x) row[x] ^= above[x];
  }
}

// Encodes a column-major mask, whose pixels are already in the order of the runs.
std::string encode_in_order(const uint8_t* pixels, int count, std::vector<int32_t>& boundaries) {
  constexpr int kWords = 64;
  boundaries.clear();
  uint64_t words[kWords], last = 0;
  for (int64_t first = 0; first < count; first += kWords * kWordBits) {
    const int length = static_cast<int>(min_of<int64_t>(kWords * kWordBits, count - first));
    if (!pack_row(pixels + first, length, words) && last == 0) continue;
    for (int i = 0; i * kWordBits < length; last = words[i++] >> (kWordBits - 1)) {
      for (uint64_t flips = words[i] ^ (words[i] << 1 | last); flips != 0; flips &= flips - 1) {
        boundaries.push_back(static_cast<int32_t>(first + i * kWordBits + std::countr_zero(flips)));
      }
    }
  }
  return rle_text(boundaries, count);
}

}  // namespace

template <>
void MaskOverlap::run<kTarget>(Context&) const {
  const double cycles = 10 + 0.02 * first.height * first.words_per_row;
  parallel_for(rows * columns, cycles, [&](int64_t row, Stateless) {
    const int64_t column = unravel(row, columns);
    write(row, column, shared_words(row, column).count());
  });
}

template <>
void EncodeRle::run<kTarget>(Context&) const {
  const double cycles = 200 + masks.area() / 8.0;
  if (transposed) {
    return parallel_for<std::vector<int32_t>>(
        masks.count, cycles, [&](int64_t mask, auto& scratch) {
          texts[mask] =
              encode_in_order(masks.row(mask, 0), static_cast<int>(masks.area()), scratch);
        });
  }
  parallel_for<RunEncoder>(masks.count, cycles, [&](int64_t mask, auto& encoder) {
    encoder.start({{0, masks.height}, {0, masks.width}}, false);
    for (int y = 0; y < masks.height; ++y) encoder.add_row(masks.row(mask, y));
    texts[mask] = encoder.finish(masks.height, masks.width);
  });
}

template <>
void DecodeRle::run<kTarget>(Context&) const {
  parallel_for(masks.count, 50 + masks.area() / 8.0,
               [&](int64_t mask, Stateless) { decode(*this, mask); });
}

}  // namespace detops
