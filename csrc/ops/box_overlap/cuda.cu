#include "cuda/reduce.cuh"
#include "ops/box_overlap/gradient.h"

namespace detops {
namespace {

using namespace cuda;

constexpr int kTile = 64;

template <BoxShape Shape>
constexpr int kBlocks = kMinBlocks<typename Shape::Coord>;

template <BoxShape Shape>
__device__ __forceinline__ void write_overlap(const BoxOverlap& task, int64_t index, const Shape& a,
                                              const Shape& b) {
  store_real(task.output, index, overlap(a, b, task.measure.as<typename Shape::Coord>()));
}

template <BoxShape Shape>
struct WritePair {
  BoxOverlap task;

  __device__ void operator()(int64_t i) const {
    write_overlap(task, i, task.first_at<Shape>(i), task.second_at<Shape>(i));
  }
};

// A block reads the boxes of a tile once, since a rotated one takes longer to read than to compare.
template <BoxShape Shape>
__global__ void __launch_bounds__(kThreads, kBlocks<Shape>)
    overlap_tiles_kernel(int64_t tiles, const __grid_constant__ BoxOverlap task) {
  __shared__ Shape boxes[2][kTile];
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    int64_t image = tile;
    const int64_t left = unravel(image, ceil_div(task.columns, kTile)) * kTile;
    const int64_t top = unravel(image, ceil_div(task.rows, kTile)) * kTile;
    const int64_t first_row = image * task.rows + top;
    const unsigned rows = min_of<int64_t>(kTile, task.rows - top);
    const unsigned columns = min_of<int64_t>(kTile, task.columns - left);
    const unsigned side = threadIdx.x / kTile, mine = threadIdx.x % kTile;
    if (side < 2 && mine < (side == 0 ? rows : columns)) {
      const int64_t index = (side == 0 ? first_row : image * task.columns + left) + mine;
      boxes[side][mine] = read_box<Shape>(side == 0 ? task.first : task.second, task.format, index);
    }
    __syncthreads();
    // A thread keeps its column, and a narrow tile takes more rows at once.
    const unsigned rows_at_once = kThreads / columns, column = threadIdx.x % columns;
    if (threadIdx.x < rows_at_once * columns) {
      const Shape second = boxes[1][column];
      DETOPS_ROLLED_ON_GPU
      for (unsigned row = threadIdx.x / columns; row < rows; row += rows_at_once) {
        write_overlap(task, (first_row + row) * task.columns + left + column, boxes[0][row],
                      second);
      }
    }
    __syncthreads();
  }
}

template <BoxShape Shape>
__device__ __forceinline__ GradientOf<Shape> pair_gradient(const BoxOverlapBackward& task,
                                                           const Shape& own, int64_t other,
                                                           int64_t grad_index) {
  using Coord = typename Shape::Coord;
  return overlap_gradient(own, task.second_at<Shape>(other), task.measure.as<Coord>(),
                          load_real<Coord>(task.grad, grad_index));
}

template <BoxShape Shape>
struct WritePairGradient {
  BoxOverlapBackward task;

  __device__ void operator()(int64_t i) const {
    write_gradient<Shape>(task, i,
                          pair_gradient(task, task.first_at<Shape>(i), i, i * task.row_stride));
  }
};

// A warp adds up one of `parts` interleaved shares of a box's pairs.
template <BoxShape Shape>
__global__ void __launch_bounds__(kThreads, kBlocks<Shape>)
    overlap_gradient_kernel(const __grid_constant__ BoxOverlapBackward task, int parts,
                            GradientOf<Shape>* shares) {
  const int64_t boxes = task.batch * task.rows;
  for (int64_t share = int64_t{blockIdx.x} * kWarps + warp(); share < boxes * parts;
       share += int64_t{gridDim.x} * kWarps) {
    int64_t part = share;
    const int64_t box = unravel(part, boxes);
    int64_t image = box;
    const int64_t row = unravel(image, task.rows);
    const Shape own = task.first_at<Shape>(box);
    auto sum = GradientOf<Shape>::zero();
    DETOPS_ROLLED_ON_GPU
    for (int64_t column = part * kWarp + lane(); column < task.columns; column += parts * kWarp) {
      sum = sum + pair_gradient(task, own, image * task.columns + column,
                                task.grad_index(image, row, column));
    }
    sum = warp_reduce(sum, Add{});
    if (lane() == 0) shares[share] = sum;
  }
}

template <BoxShape Shape>
struct AddShares {
  BoxOverlapBackward task;
  int parts;
  const GradientOf<Shape>* shares;  // [parts, boxes]

  __device__ void operator()(int64_t box) const {
    auto sum = GradientOf<Shape>::zero();
    for (int part = 0; part < parts; ++part)
      sum = sum + shares[part * task.batch * task.rows + box];
    write_gradient<Shape>(task, box, sum);
  }
};

}  // namespace

template <>
void BoxOverlap::run<Target::kCuda>(Context& context) const {
  with_shape([&]<class Shape>(Shape) {
    if (paired) return for_each<kBlocks<Shape>>(rows, context, WritePair<Shape>{*this});
    const int64_t tiles = batch * ceil_div(rows, kTile) * ceil_div(columns, kTile);
    launch(overlap_tiles_kernel<Shape>, tiles, kThreads, context, tiles, *this);
  });
}

template <>
void BoxOverlapBackward::run<Target::kCuda>(Context& context) const {
  with_shape([&]<class Shape>(Shape) {
    if (paired) return for_each<kBlocks<Shape>>(rows, context, WritePairGradient<Shape>{*this});
    // Where boxes are few, each one's pairs are split among several warps, to fill a large GPU.
    constexpr int kEnoughWarps = 4096, kMaxParts = 64, kLeastPairs = 8 * kWarp;
    const int64_t boxes = batch * rows;
    const int parts = static_cast<int>(
        clamp<int64_t>(min_of(kEnoughWarps / boxes, columns / kLeastPairs), 1, kMaxParts));
    auto* shares = context.scratch<GradientOf<Shape>>(boxes * parts);
    launch(overlap_gradient_kernel<Shape>, ceil_div(boxes * parts, kWarps), kThreads, context,
           *this, parts, shares);
    for_each(boxes, context, AddShares<Shape>{*this, parts, shares});
  });
}

}  // namespace detops
