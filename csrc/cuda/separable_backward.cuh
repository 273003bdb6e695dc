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

template <class Coord, SeparableBoxes Boxes, class Region>
struct MakeRegions {
  Pyramid maps;
  Boxes boxes;
  Maps pooled;
  Region* regions;
  Footprint* footprints;

  __device__ void operator()(int64_t box) const {
    const auto region = boxes.template region_of<Coord>(box, maps, pooled);
    assert_batch_index(region.status);
    regions[box] = region;
    footprints[box] = region.pooled() ? Footprint{region.image * kMaxLevels + region.level,
                                                  region.y.pixel_span({0, pooled.height}),
                                                  region.x.pixel_span({0, pooled.width})}
                                      : Footprint{-1, {}, {}};
  }
};

// The weights of a few bins on the tile's pixels, along one axis.
template <class Acc>
struct TileWeights {
  Acc weight[kTile][kTile];  // [bin][pixel]
  // A bit per pixel. Multiplying by zero instead would spread a NaN to pixels it never touched.
  unsigned touched[kTile];

  template <class Axis>
  __device__ void fill(int slot, const Axis& axis, Span bins, Span pixels) {
    unsigned bits = 0;
    if (slot < bins.size()) {
      axis.for_each_tap(bins.begin + slot, pixels, [&](int pixel, auto share) {
        weight[slot][pixel - pixels.begin] = static_cast<Acc>(share);
        bits |= 1u << (pixel - pixels.begin);
      });
    }
    touched[slot] = bits;
  }
};

// An 8 x 8 patch of a tensor in shared memory. The padding keeps both access orders off one bank.
template <class Acc>
using Stage = Acc[kTile * kTile][kTileChannels + 1];

// Calls move(element of the tensor, element of the stage), in the order of the tensor's memory.
template <class T, class Acc, class Move>
__device__ __forceinline__ void for_each_staged(const Maps& maps, int64_t image,
                                                int64_t first_channel, Span ys, Span xs,
                                                Stage<Acc>& stage, Move move) {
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
template <class Acc>
__device__ __forceinline__ void add_staged(const Stage<Acc>& stage, const TileWeights<Acc>& down,
                                           const TileWeights<Acc>& across,
                                           Acc (&sums)[kTile][kChannelsPerLane]) {
  unsigned bin_rows = 0;
  DETOPS_UNROLL
  for (int i = 0; i < kTile; ++i) bin_rows |= (down.touched[i] >> warp() & 1) << i;
  if (bin_rows == 0) return;

  for (int j = 0; j < kTile; ++j) {
    const unsigned touched = across.touched[j];
    if (touched == 0) continue;
    Acc column[kChannelsPerLane] = {};
    for (unsigned rest = bin_rows; rest != 0; rest &= rest - 1) {
      const int i = __ffs(rest) - 1;
      DETOPS_UNROLL
      for (int c = 0; c < kChannelsPerLane; ++c) {
        const Acc gradient = stage[i * kTile + j][c * kWarp + lane()];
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

template <class T, class Coord, class Region>
__global__ void __launch_bounds__(kThreads, kMinBlocks<AccType<T>, Coord>)
    separable_backward_kernel(int64_t jobs, const __grid_constant__ Maps pooled,
                              const Region* regions, const Footprint* footprints,
                              const __grid_constant__ Pyramid output) {
  using Acc = AccType<T>;
  __shared__ Stage<Acc> stage;
  __shared__ TileWeights<Acc> weights[2];

  for (int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    int level = 0;
    int64_t image = job;
    while (image >= tile_jobs(output.level[level])) image -= tile_jobs(output.level[level++]);
    const Maps& maps = output.level[level];
    const Span xs = nth_span(unravel(image, ceil_div(maps.width, kTile)), kTile, maps.width);
    const Span ys = nth_span(unravel(image, ceil_div(maps.height, kTile)), kTile, maps.height);
    const int64_t first_channel =
        kTileChannels * unravel(image, ceil_div(maps.channels, kTileChannels));
    Acc sums[kTile][kChannelsPerLane] = {};

    const auto add_box = [&](int64_t box) {
      const Region& region = regions[box];
      for (int i = 0; i * kTile < pooled.height; ++i) {
        const Span bin_ys = nth_span(i, kTile, pooled.height);
        if (!region.y.pixel_span(bin_ys).overlaps(ys)) continue;
        for (int j = 0; j * kTile < pooled.width; ++j) {
          const Span bin_xs = nth_span(j, kTile, pooled.width);
          if (!region.x.pixel_span(bin_xs).overlaps(xs)) continue;
          if (warp() == 0 && lane() < kTile) weights[0].fill(lane(), region.y, bin_ys, ys);
          if (warp() == 1 && lane() < kTile) weights[1].fill(lane(), region.x, bin_xs, xs);
          for_each_staged<T>(
              pooled, box, first_channel, bin_ys, bin_xs, stage,
              [](const T& element, Acc& staged) { staged = static_cast<Acc>(element); });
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
                       [](T& element, const Acc& staged) { element = static_cast<T>(staged); });
    __syncthreads();
  }
}

template <class Coord, SeparableBoxes Boxes>
void separable_backward(const Maps& pooled, const Boxes& boxes, const Pyramid& output,
                        Context& context) {
  using Region = RegionOf<Boxes, Coord, Pyramid>;
  Region* regions = context.scratch<Region>(pooled.batch);
  Footprint* footprints = context.scratch<Footprint>(pooled.batch);
  for_each(pooled.batch, context,
           MakeRegions<Coord, Boxes, Region>{output, boxes, pooled, regions, footprints});
  int64_t jobs = 0;
  for (int i = 0; i < output.levels; ++i) jobs += tile_jobs(output.level[i]);
  with_type(Floats{}, pooled.dtype, [&]<class T>(T) {
    launch(separable_backward_kernel<T, Coord, Region>, jobs, kThreads, context, jobs, pooled,
           regions, footprints, output);
  });
}

}  // namespace detops::cuda
