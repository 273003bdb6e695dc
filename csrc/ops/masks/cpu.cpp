#include <cstring>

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
  std::memset(pixels, 0, task.masks.area());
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
  parallel_for<RunEncoder>(masks.count, 200 + masks.area() / 8.0, [&](int64_t mask, auto& encoder) {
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
