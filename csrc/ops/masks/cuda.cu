#include "cuda/run_encoder.cuh"
#include "ops/masks/masks.h"

namespace detops {
namespace {

using namespace cuda;

// A warp takes a pair, and its lanes share out the rows.
__global__ void __launch_bounds__(kThreads)
    mask_overlap_kernel(const __grid_constant__ MaskOverlap task) {
  for (int64_t pair = int64_t{blockIdx.x} * kWarps + warp(); pair < task.rows * task.columns;
       pair += int64_t{gridDim.x} * kWarps) {
    int64_t row = pair;
    const int64_t column = unravel(row, task.columns);
    const int64_t shared = warp_reduce(task.shared_words(row, column).count(lane(), kWarp), Add{});
    if (lane() == 0) task.write(row, column, shared);
  }
}

struct ByteColumns {
  ByteMasks masks;
  bool transposed;

  template <class Scan>
  __device__ __forceinline__ void operator()(int64_t mask, int x, Scan scan) const {
    const uint8_t* column = transposed ? masks.row(mask, x) : masks.row(mask, 0) + x;
    const int step = transposed ? 1 : masks.width;
    scan(Span{0, transposed ? masks.width : masks.height}, false,
         [&](int y) { return column[y * step] != 0; });
  }
};

// A thread searches for its first pixel among the boundaries, and then walks down its column.
struct DecodeColumn {
  static constexpr int kRows = 64;

  DecodeRle task;

  __device__ void operator()(int64_t mask) const {
    const int height = task.masks.height, x = unravel(mask, task.masks.width);
    const Span rows = nth_span(unravel(mask, ceil_div(height, kRows)), kRows, height);
    const int32_t* boundaries = task.boundaries + task.starts[mask];
    const int count = static_cast<int>(task.starts[mask + 1] - task.starts[mask]);
    const auto row_of = [&](int i) { return i < count ? boundaries[i] - x * height : INT32_MAX; };
    int passed = first_where({0, count}, [&](int i) { return row_of(i) > rows.begin; });
    for (int y = rows.begin, next = row_of(passed); y < rows.end; ++y) {
      while (next <= y) next = row_of(++passed);
      task.masks.row(mask, y)[x] = passed % 2;
    }
  }
};

}  // namespace

template <>
void MaskOverlap::run<Target::kCuda>(Context& context) const {
  launch(mask_overlap_kernel, ceil_div(rows * columns, kWarps), kThreads, context, *this);
}

template <>
void EncodeRle::run<Target::kCuda>(Context& context) const {
  encode_runs(ByteColumns{masks, transposed}, masks.count, transposed ? masks.width : masks.height,
              transposed ? masks.height : masks.width, texts, context);
}

template <>
void DecodeRle::run<Target::kCuda>(Context& context) const {
  for_each(masks.count * ceil_div(masks.height, DecodeColumn::kRows) * masks.width, context,
           DecodeColumn{*this});
}

}  // namespace detops
