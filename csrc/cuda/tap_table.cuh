// The taps of every bin of every box, which a small first kernel writes to scratch memory. The
// kernels that move the features then hold no geometry, and serve every family and type of box.
// See Note [Separable taps].
#pragma once

#include "cuda/reduce.cuh"
#include "cuda/regions.cuh"

namespace detops::cuda {

template <class Acc>
struct alignas(2 * sizeof(Acc)) Tap {
  int pixel;
  Acc weight;
};

template <class Acc>
struct Taps {
  const Tap<Acc>* first;  // pixels ascend
  int count;
};

struct alignas(16) TabulatedBox {
  int64_t image;
  int level;
  RoiStatus status;  // only a pooled box has taps
};

// A box has `rows` bins along y, and then `columns` along x.
struct TapTable {
  int rows, columns;
  int capacity;  // taps per box
  DType acc;
  TabulatedBox* boxes = nullptr;
  int* starts = nullptr;  // [boxes, rows + columns + 1]: of each bin, among the taps of its box
  void* taps = nullptr;   // [boxes, capacity] of Tap<Acc>

  // Bins follow each other, so however large the box, no pixel is deep inside more than two. The
  // rest of the bound covers the pixels at their ends, and rounding.
  static TapTable sized_for(const Pyramid& maps, const Maps& pooled, int max_taps_per_bin) {
    const auto along = [&](int64_t bins, int size) {
      return static_cast<int>(min_of(bins * max_taps_per_bin, 2 * size + 8 * bins));
    };
    int capacity = 0;
    for (int i = 0; i < maps.levels; ++i) {
      capacity = max_of(capacity, along(pooled.height, maps.level[i].height) +
                                      along(pooled.width, maps.level[i].width));
    }
    return {pooled.height, pooled.width, capacity, acc_dtype(pooled.dtype)};
  }

  DETOPS_INLINE int bins() const { return rows + columns; }

  int64_t bytes_per_box() const {
    return sizeof(TabulatedBox) + sizeof(int) * (bins() + 1) + int64_t{capacity} * 2 * acc.bytes;
  }

  void allocate(int64_t count, Context& context) {
    boxes = context.scratch<TabulatedBox>(count);
    starts = context.scratch<int>(count * (bins() + 1));
    taps = context.scratch<char>(count * capacity * 2 * acc.bytes);
  }

  template <class Acc>
  __device__ Taps<Acc> of_bin(int64_t box, int bin) const {
    const int* start = starts + box * (bins() + 1) + bin;
    return {static_cast<const Tap<Acc>*>(taps) + box * capacity + start[0], start[1] - start[0]};
  }

  template <class Weight>
  __device__ void store(int64_t box, int slot, int pixel, Weight weight) const {
    assert(slot < capacity);
    if (acc.bytes == sizeof(double)) {
      static_cast<Tap<double>*>(taps)[box * capacity + slot] = {pixel, weight};
    } else {
      static_cast<Tap<float>*>(taps)[box * capacity + slot] = {pixel, static_cast<float>(weight)};
    }
  }
};

// A warp takes a box, and each lane a row or column of bins. A lane counts its taps to find their
// place in the table, and then stores them.
template <class Coord, SeparableBoxes Boxes>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Coord>)
    tabulate_kernel(const __grid_constant__ Boxes boxes, int64_t first_box,
                    const __grid_constant__ Pyramid maps, const __grid_constant__ Maps pooled,
                    const __grid_constant__ TapTable table) {
  const int64_t box = int64_t{blockIdx.x} * kWarps + warp();
  if (box >= pooled.batch) return;
  const auto region = boxes.template region_of<Coord>(first_box + box, maps, pooled);
  if (lane() == 0) {
    assert_batch_index(region.status);
    table.boxes[box] = {region.image, region.level, region.status};
  }
  const Maps& level = maps.level[region.level];
  int tabulated = 0;
  for (int first = 0; first <= table.bins(); first += kWarp) {
    const int bin = first + lane();
    const bool across = bin >= table.rows;
    const auto axis = across ? region.x : region.y;
    const auto for_each_tap = [&](auto visit) {
      if (!region.pooled() || bin >= table.bins()) return;
      axis.for_each_tap(across ? bin - table.rows : bin, {0, across ? level.width : level.height},
                        visit);
    };
    int count = 0;
    for_each_tap([&](int, auto) { ++count; });
    const PrefixSum sum = warp_prefix_sum(count);
    int slot = tabulated + sum.before;
    if (bin <= table.bins()) table.starts[box * (table.bins() + 1) + bin] = slot;
    for_each_tap([&](int pixel, auto weight) { table.store(box, slot++, pixel, weight); });
    tabulated += sum.total;
  }
}

}  // namespace detops::cuda
