// Encodes masks with a thread per column, so that only the boundaries of Note [Run boundaries]
// cross to the host. One pass counts them, and a second writes them.
#pragma once

#include "core/rle.h"
#include "core/span.h"
#include "cuda/reduce.cuh"

namespace detops::cuda {

// The boundaries of one block's columns, as a range in the list of all boundaries.
struct RunPiece {
  int64_t start, count;
};

template <class Columns>
struct RunEncoding {
  Columns columns;
  int64_t jobs;
  int pieces_per_mask, height, width;
  int* offsets;  // [jobs, kThreads]: of each column's boundaries, within its piece
  RunPiece* pieces;
  unsigned long long* total;

  // Calls visit(boundary) for those of this thread's column.
  template <class Visit>
  __device__ __forceinline__ void scan(int64_t job, Visit visit) const {
    const int x = unravel(job, pieces_per_mask) * kThreads + threadIdx.x;
    if (x >= width) return;
    columns(job, x, [&](Span rows, bool background, auto pixel) {
      if (background && x == 0) visit(0);
      bool above = background;
      for (int y = rows.begin; y < rows.end; ++y) {
        const bool value = pixel(y);
        if (value != above) visit(x * height + y);
        above = value;
      }
      if (above != background) visit(x * height + rows.end);
    });
  }
};

// Blocks claim their ranges of the list in any order, and the host puts the pieces back in order.
template <class Columns>
__global__ void __launch_bounds__(kThreads)
    count_boundaries_kernel(const __grid_constant__ RunEncoding<Columns> call) {
  for (int64_t job = blockIdx.x; job < call.jobs; job += gridDim.x) {
    int count = 0;
    call.scan(job, [&](int) { ++count; });
    const PrefixSum sum = block_prefix_sum(count);
    call.offsets[job * kThreads + threadIdx.x] = sum.before;
    if (threadIdx.x == 0) {
      call.pieces[job] = {static_cast<int64_t>(atomicAdd(call.total, sum.total)), sum.total};
    }
  }
}

template <class Columns>
__global__ void __launch_bounds__(kThreads)
    write_boundaries_kernel(const __grid_constant__ RunEncoding<Columns> call,
                            int32_t* boundaries) {
  for (int64_t job = blockIdx.x; job < call.jobs; job += gridDim.x) {
    if (call.pieces[job].count == 0) continue;
    int32_t* next =
        boundaries + call.pieces[job].start + call.offsets[job * kThreads + threadIdx.x];
    call.scan(job, [&](int boundary) { *next++ = boundary; });
  }
}

// columns(mask, x, scan) must call scan(rows, background, pixel) on the device: the column is
// pixel(y) for each of `rows` in turn, and elsewhere the mask's `background`.
template <class Columns>
void encode_runs(const Columns& columns, int64_t masks, int height, int width, std::string* texts,
                 Context& context) {
  const int pieces_per_mask = ceil_div(width, kThreads);
  const int64_t jobs = masks * pieces_per_mask;
  const RunEncoding<Columns> call{.columns = columns,
                                  .jobs = jobs,
                                  .pieces_per_mask = pieces_per_mask,
                                  .height = height,
                                  .width = width,
                                  .offsets = context.scratch<int>(jobs * kThreads),
                                  .pieces = context.scratch<RunPiece>(jobs),
                                  .total = context.scratch<unsigned long long>(1)};
  fill_bytes(call.total, 1, 0, context);
  launch(count_boundaries_kernel<Columns>, jobs, kThreads, context, call);
  const std::vector<RunPiece> pieces = copy_to_host(call.pieces, jobs, context);
  int64_t total = 0;
  for (const RunPiece& piece : pieces) total += piece.count;
  int32_t* on_device = context.scratch<int32_t>(total);
  launch(write_boundaries_kernel<Columns>, jobs, kThreads, context, call, on_device);
  const std::vector<int32_t> all = copy_to_host(on_device, total, context);

  std::vector<int32_t> boundaries;
  for (int64_t mask = 0; mask < masks; ++mask, boundaries.clear()) {
    for (int i = 0; i < pieces_per_mask; ++i) {
      const auto [start, count] = pieces[mask * pieces_per_mask + i];
      boundaries.insert(boundaries.end(), all.begin() + start, all.begin() + start + count);
    }
    texts[mask] = rle_text(boundaries, height * width);
  }
}

}  // namespace detops::cuda
