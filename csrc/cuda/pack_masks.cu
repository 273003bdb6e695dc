#include "core/packed_masks.h"
#include "cuda/reduce.cuh"

namespace detops {
namespace {

using namespace cuda;

constexpr int kRowsPerBand = 32;

// The flags of the eight pixels from x on, as far as the row goes.
template <bool kAligned>
__device__ __forceinline__ unsigned eight_pixels(const uint8_t* row, int x, int width) {
  if constexpr (kAligned) {
    return x < width ? nonzero_bytes_of(*reinterpret_cast<const uint64_t*>(row + x)) : 0;
  } else {
    unsigned bits = 0;
    DETOPS_UNROLL
    for (int i = 0; i < 8; ++i) bits |= (x + i < width && row[x + i] != 0) << i;
    return bits;
  }
}

// A block takes a band of rows. A lane turns eight bytes into one, so loads and stores are
// adjacent.
template <bool kAligned>
__global__ void __launch_bounds__(kThreads)
    pack_bands_kernel(const __grid_constant__ PackMasks task, int bands, MaskSummary* summaries) {
  const ByteMasks& masks = task.masks;
  const int bytes_per_row = 8 * ceil_div(masks.width, kWordBits);
  for (int64_t job = blockIdx.x; job < masks.count * bands; job += gridDim.x) {
    int64_t mask = job;
    const Span rows = nth_span(unravel(mask, bands), kRowsPerBand, masks.height);
    MaskSummary summary;
    for (int y = rows.begin + warp(); y < rows.end; y += kWarps) {
      for (int i = lane(); i < bytes_per_row; i += kWarp) {
        const unsigned bits = eight_pixels<kAligned>(masks.row(mask, y), 8 * i, masks.width);
        if (task.packed.words) reinterpret_cast<uint8_t*>(task.packed.row(mask, y))[i] = bits;
        if (bits == 0) continue;
        const Span columns{8 * i + __ffs(bits) - 1, 8 * i + 32 - __clz(bits)};
        summary = summary + MaskSummary{{{y, y + 1}, columns}, __popc(bits)};
      }
    }
    summary = block_reduce<kThreads>(summary, Add{});
    if (threadIdx.x == 0) summaries[job] = summary;
  }
}

struct JoinBands {
  PackMasks task;
  int bands;
  const MaskSummary* summaries;

  __device__ void operator()(int64_t mask) const {
    MaskSummary summary;
    for (int i = 0; i < bands; ++i) summary = summary + summaries[mask * bands + i];
    task.write(mask, summary);
  }
};

}  // namespace

template <>
void PackMasks::run<Target::kCuda>(Context& context) const {
  const int bands = ceil_div(masks.height, kRowsPerBand);
  auto* summaries = context.scratch<MaskSummary>(masks.count * bands);
  const bool aligned = (reinterpret_cast<uintptr_t>(masks.pixels) | masks.width) % 8 == 0;
  launch(aligned ? pack_bands_kernel<true> : pack_bands_kernel<false>, masks.count * bands,
         kThreads, context, *this, bands, summaries);
  for_each(masks.count, context, JoinBands{*this, bands, summaries});
}

}  // namespace detops
