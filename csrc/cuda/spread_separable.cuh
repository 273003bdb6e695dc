// The gradient of pool_separable, without atomics and without a zero fill.
//
// A block owns an 8 x 8 tile of the map for 64 channels. It visits the boxes that touch the tile in
// the order of their rows, sums in registers, and writes each element once. A warp has one row of
// the tile, with channels across its lanes, so all its threads take the same branches.
#pragma once

#include "cuda/regions.cuh"

namespace detops::cuda {

inline constexpr int kTile = 8;  // pixels per axis, and also bins staged per axis
inline constexpr int kChannelsPerLane = 2;
inline constexpr int kTileChannels = kChannelsPerLane * kWarp;
static_assert(kThreads == kTile * kWarp);

template <class Real, class Boxes, class Placed>
struct PlaceBoxes {
  Pyramid maps;
  Boxes boxes;
  Maps pooled;
  Placed* regions;
  Footprint* footprints;

  __device__ void operator()(int64_t box) const {
    const auto region = boxes.template place<Real>(box, maps, pooled);
    assert_batch_index(region.fate);
    regions[box] = region;
    footprints[box] = region.pooled() ? Footprint{region.image * kMaxLevels + region.level,
                                                  region.y.reach({0, pooled.height}),
                                                  region.x.reach({0, pooled.width})}
                                      : Footprint{-1, {}, {}};
  }
};

// The weights of a few bins on the tile's pixels, along one axis.
template <class S>
struct TileWeights {
  S weight[kTile][kTile];  // [bin][pixel]
  // A bit per pixel. Multiplying by zero instead would spread a NaN to pixels it never touched.
  unsigned touched[kTile];

  template <class Axis>
  __device__ void fill(int slot, const Axis& axis, Span bins, Span pixels) {
    unsigned bits = 0;
    if (slot < bins.size()) {
      axis.for_each_tap(bins.begin + slot, pixels, [&](int pixel, auto share) {
        weight[slot][pixel - pixels.begin] = static_cast<S>(share);
        bits |= 1u << (pixel - pixels.begin);
      });
    }
    touched[slot] = bits;
  }
};

// An 8 x 8 patch of a tensor in shared memory. The padding keeps both access orders off one bank.
template <class S>
using Stage = S[kTile * kTile][kTileChannels + 1];

// Calls move(element of the tensor, element of the stage), in the order of the tensor's memory.
template <class T, class S, class Move>
__device__ __forceinline__ void for_each_staged(const Maps& maps, int64_t image,
                                                int64_t first_channel, Span ys, Span xs,
                                                Stage<S>& stage, Move move) {
  T* corner = maps.at<T>(image, first_channel, ys.begin, xs.begin);
  for (int item = threadIdx.x; item < kTile * kTile * kTileChannels; item += kThreads) {
    const int channel = maps.channels_innermost() ? item % kTileChannels : item / (kTile * kTile);
    const int pixel = maps.channels_innermost() ? item / kTileChannels : item % (kTile * kTile);
    const int y = pixel / kTile, x = pixel % kTile;
    if (y < ys.size() && x < xs.size() && first_channel + channel < maps.channels) {
      move(corner[maps.offset(0, channel, y, x)], stage[pixel][channel]);
    }
  }
}

// Adds the staged bins onto this thread's row of the tile.
template <class S>
__device__ __forceinline__ void add_staged(const Stage<S>& stage, const TileWeights<S>& down,
                                           const TileWeights<S>& across,
                                           S (&sums)[kTile][kChannelsPerLane]) {
  unsigned bin_rows = 0;
  DETOPS_UNROLL
  for (int i = 0; i < kTile; ++i) bin_rows |= (down.touched[i] >> warp() & 1) << i;
  if (bin_rows == 0) return;

  for (int j = 0; j < kTile; ++j) {
    const unsigned touched = across.touched[j];
    if (touched == 0) continue;
    S column[kChannelsPerLane] = {};
    for (unsigned rest = bin_rows; rest != 0; rest &= rest - 1) {
      const int i = __ffs(rest) - 1;
      DETOPS_UNROLL
      for (int c = 0; c < kChannelsPerLane; ++c) {
        const S gradient = stage[i * kTile + j][c * kWarp + lane()];
        column[c] = std::fma(down.weight[i][warp()], gradient, column[c]);
      }
    }
    DETOPS_UNROLL
    for (int x = 0; x < kTile; ++x) {
      if (!(touched >> x & 1)) continue;
      DETOPS_UNROLL
      for (int c = 0; c < kChannelsPerLane; ++c) {
        sums[x][c] = std::fma(across.weight[j][x], column[c], sums[x][c]);
      }
    }
  }
}

DETOPS_INLINE int64_t tile_jobs(const Maps& maps) {
  return maps.batch * ceil_div(maps.channels, kTileChannels) * ceil_div(maps.height, kTile) *
         ceil_div(maps.width, kTile);
}

template <class T, class Real, class Placed>
__global__ void __launch_bounds__(kThreads, kLeastBlocks<Sum<T>, Real>)
    spread_separable_kernel(int64_t jobs, const __grid_constant__ Maps pooled,
                            const Placed* regions, const Footprint* footprints,
                            const __grid_constant__ Pyramid output) {
  using S = Sum<T>;
  __shared__ Stage<S> stage;
  __shared__ TileWeights<S> weights[2];

  for (int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    int level = 0;
    int64_t image = job;
    while (image >= tile_jobs(output.level[level])) image -= tile_jobs(output.level[level++]);
    const Maps& maps = output.level[level];
    const Span xs = nth_span(take_digit(image, ceil_div(maps.width, kTile)), kTile, maps.width);
    const Span ys = nth_span(take_digit(image, ceil_div(maps.height, kTile)), kTile, maps.height);
    const int64_t first_channel =
        kTileChannels * take_digit(image, ceil_div(maps.channels, kTileChannels));
    S sums[kTile][kChannelsPerLane] = {};

    const auto add_box = [&](int64_t box) {
      const Placed& region = regions[box];
      for (int i = 0; i * kTile < pooled.height; ++i) {
        const Span bin_ys = nth_span(i, kTile, pooled.height);
        if (!region.y.reach(bin_ys).overlaps(ys)) continue;
        for (int j = 0; j * kTile < pooled.width; ++j) {
          const Span bin_xs = nth_span(j, kTile, pooled.width);
          if (!region.x.reach(bin_xs).overlaps(xs)) continue;
          if (warp() == 0 && lane() < kTile) weights[0].fill(lane(), region.y, bin_ys, ys);
          if (warp() == 1 && lane() < kTile) weights[1].fill(lane(), region.x, bin_xs, xs);
          for_each_staged<T>(pooled, box, first_channel, bin_ys, bin_xs, stage,
                             [](const T& element, S& staged) { staged = static_cast<S>(element); });
          __syncthreads();
          add_staged(stage, weights[0], weights[1], sums);
          __syncthreads();
        }
      }
    };

    const Footprint tile{image * kMaxLevels + level, ys, xs};
    for_each_box_where(
        pooled.batch, [&](int64_t box) { return footprints[box].overlaps(tile); }, add_box);

    DETOPS_UNROLL
    for (int x = 0; x < kTile; ++x) {
      DETOPS_UNROLL
      for (int c = 0; c < kChannelsPerLane; ++c) {
        stage[warp() * kTile + x][c * kWarp + lane()] = sums[x][c];
      }
    }
    __syncthreads();
    for_each_staged<T>(maps, image, first_channel, ys, xs, stage,
                       [](T& element, const S& staged) { element = static_cast<T>(staged); });
    __syncthreads();
  }
}

template <class Real, class Boxes>
void spread_separable(const Maps& pooled, const Boxes& boxes, const Pyramid& output,
                      Context& context) {
  using Placed = decltype(boxes.template place<Real>(0, output, pooled));
  Placed* regions = context.scratch<Placed>(pooled.batch);
  Footprint* footprints = context.scratch<Footprint>(pooled.batch);
  for_each(pooled.batch, context,
           PlaceBoxes<Real, Boxes, Placed>{output, boxes, pooled, regions, footprints});
  int64_t jobs = 0;
  for (int i = 0; i < output.levels; ++i) jobs += tile_jobs(output.level[i]);
  with_type(Floats{}, pooled.dtype, [&]<class T>(T) {
    launch(spread_separable_kernel<T, Real, Placed>, jobs, kThreads, context, jobs, pooled, regions,
           footprints, output);
  });
}

}  // namespace detops::cuda
