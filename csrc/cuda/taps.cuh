// Pools boxes whose bins are weighted sums of any pixels, and gathers their gradient without
// atomics.
#pragma once

#include "cuda/regions.cuh"

namespace detops::cuda {

// The arguments of a call, and the Region of each box, which a first kernel computes.
template <class Coord, TapBoxes Boxes>
struct BoxRegions {
  using Region = RegionOf<Boxes, Coord, Maps>;

  Maps maps, pooled;
  Boxes boxes;
  Region* regions;

  static BoxRegions of(const Maps& maps, const Boxes& boxes, const Maps& pooled, Context& context) {
    const BoxRegions call{maps, pooled, boxes, context.scratch<Region>(pooled.batch)};
    for_each(pooled.batch, context, call);
    return call;
  }

  __device__ void operator()(int64_t box) const {
    regions[box] = boxes.template region_of<Coord>(box, maps, pooled);
    assert_batch_index(regions[box].status);
  }

  // From one pooled channel to the next, in the maps.
  __device__ int64_t channel_step() const { return boxes.slices(pooled) * maps.channel_stride; }
};

inline constexpr int kChannelsPerThread = 8;  // which share the geometry

// A thread sums one bin. Its channels are `groups` apart, so that in channels_last a warp's are
// adjacent.
template <class T, class Call>
struct PoolTaps {
  Call call;
  Maps groups;  // the pooled shape, with a channel per thread

  __device__ void operator()(int64_t index) const {
    const Element bin = element_at(groups, index);
    const auto region = call.regions[bin.image];
    if (region.pooled() && call.boxes.is_long_sum(region, bin.y, bin.x)) {
      pool<double>(bin, region);
    } else {
      pool<AccType<T>>(bin, region);
    }
  }

  template <class Acc>
  __device__ __forceinline__ void pool(const Element& bin,
                                       const typename Call::Region& region) const {
    const int channels =
        static_cast<int>(ceil_div(call.pooled.channels - bin.channel, groups.channels));
    Acc sums[kChannelsPerThread] = {};
    if (region.pooled()) {
      const int64_t slice = call.boxes.slice_of(bin.y, bin.x, call.pooled);
      const T* first =
          call.maps.template at<T>(region.image, slice) + bin.channel * call.channel_step();
      const int64_t step = groups.channels * call.channel_step();
      call.boxes.for_each_tap(region, bin.y, bin.x, [&](int y, int x, auto weight) {
        const T* pixel = first + call.maps.offset(0, 0, y, x);
        DETOPS_UNROLL
        for (int c = 0; c < kChannelsPerThread; ++c) {
          if (c < channels) {
            const Acc value = static_cast<AccType<T>>(pixel[c * step]);
            sums[c] = std::fma(static_cast<Acc>(weight), value, sums[c]);
          }
        }
      });
    }
    DETOPS_UNROLL
    for (int c = 0; c < kChannelsPerThread; ++c) {
      if (c >= channels) break;
      *call.pooled.template at<T>(bin.image, bin.channel + c * groups.channels, bin.y, bin.x) =
          static_cast<T>(region.pooled() ? static_cast<AccType<T>>(sums[c]) : region.fill_value());
    }
  }
};

template <class Coord, TapBoxes Boxes>
void pool_taps(const Maps& input, const Boxes& boxes, const Maps& output, Context& context) {
  using Call = BoxRegions<Coord, Boxes>;
  const Call call = Call::of(input, boxes, output, context);
  Maps groups = output;
  groups.channels = ceil_div(output.channels, kChannelsPerThread);
  with_type(Floats{}, input.dtype, [&]<class T>(T) {
    for_each(groups.numel(), context, PoolTaps<T, Call>{call, groups});
  });
}

inline constexpr int kTileSide = 16, kChannelsPerTile = 16;
static_assert(kTileSide * kTileSide == kThreads);

// A block owns a tile of one slice, with a thread per pixel, and takes its boxes in order.
template <class T, class Call>
__global__ void __launch_bounds__(kThreads, 1)
    pool_taps_backward_kernel(int64_t jobs, const __grid_constant__ Call call) {
  using Acc = AccType<T>;
  const Maps &maps = call.maps, &pooled = call.pooled;
  for (int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    int64_t image = job;
    const Span xs =
        nth_span(unravel(image, ceil_div(maps.width, kTileSide)), kTileSide, maps.width);
    const Span ys =
        nth_span(unravel(image, ceil_div(maps.height, kTileSide)), kTileSide, maps.height);
    const int64_t slice = unravel(image, call.boxes.slices(pooled));
    const int64_t channel =
        kChannelsPerTile * unravel(image, ceil_div(pooled.channels, kChannelsPerTile));
    const int channels =
        static_cast<int>(min_of<int64_t>(kChannelsPerTile, pooled.channels - channel));
    const int y = ys.begin + threadIdx.x / kTileSide, x = xs.begin + threadIdx.x % kTileSide;
    const bool on_map = ys.contains(y) && xs.contains(x);

    Acc sums[kChannelsPerTile] = {};
    const auto touches_tile = [&](int64_t box) {
      const auto& region = call.regions[box];
      if (!region.pooled() || region.image != image) return false;
      const auto [rows, columns] = call.boxes.pixels(region, slice, pooled);
      return rows.overlaps(ys) && columns.overlaps(xs);
    };
    for_each_box_where(pooled.batch, touches_tile, [&](int64_t box) {
      if (!on_map) return;
      call.boxes.for_each_bin(
          call.regions[box], slice, y, x, pooled, [&](int i, int j, auto weight) {
            const T* bin = pooled.template at<T>(box, channel, i, j);
            DETOPS_UNROLL
            for (int c = 0; c < kChannelsPerTile; ++c) {
              if (c < channels) {
                sums[c] = std::fma(static_cast<Acc>(weight),
                                   static_cast<Acc>(bin[c * pooled.channel_stride]), sums[c]);
              }
            }
          });
    });

    DETOPS_UNROLL
    for (int c = 0; c < kChannelsPerTile; ++c) {
      if (!on_map || c >= channels) break;
      maps.template at<T>(image, slice, y, x)[(channel + c) * call.channel_step()] =
          static_cast<T>(sums[c]);
    }
  }
}

template <class Coord, TapBoxes Boxes>
void pool_taps_backward(const Maps& pooled, const Boxes& boxes, const Maps& output,
                        Context& context) {
  using Call = BoxRegions<Coord, Boxes>;
  const Call call = Call::of(output, boxes, pooled, context);
  const int64_t jobs = output.batch * ceil_div(pooled.channels, kChannelsPerTile) *
                       boxes.slices(pooled) * ceil_div(output.height, kTileSide) *
                       ceil_div(output.width, kTileSide);
  with_type(Floats{}, pooled.dtype, [&]<class T>(T) {
    launch(pool_taps_backward_kernel<T, Call>, jobs, kThreads, context, jobs, call);
  });
}

}  // namespace detops::cuda
