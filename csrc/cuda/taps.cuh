// Pools boxes whose bins are weighted sums of any pixels, and gathers their gradient without
// atomics. Boxes have these members, of which `place` runs once per box:
//
//   place<Real>(box, maps, pooled)   a Region
//   slices(pooled)                   how many runs of channels the maps have per pooled channel
//   slice_of(i, j, pooled)           the one that a bin reads
//   pixels(region, slice, pooled)    the rows and columns that the box touches in a slice
//   is_long_sum(region, i, j)        see Note [Long sums]
//   for_each_tap(region, i, j, visit(y, x, weight))
//   for_each_bin(region, slice, y, x, pooled, visit(i, j, weight))
#pragma once

#include "cuda/regions.cuh"

namespace detops::cuda {

template <class Real, class Boxes>
struct PlacedBoxes {
  using Placed = decltype(std::declval<Boxes>().template place<Real>(0, Maps{}, Maps{}));

  Maps maps, pooled;
  Boxes boxes;
  Placed* regions;

  static PlacedBoxes of(const Maps& maps, const Boxes& boxes, const Maps& pooled,
                        Context& context) {
    const PlacedBoxes placed{maps, pooled, boxes, context.scratch<Placed>(pooled.batch)};
    for_each(pooled.batch, context, placed);
    return placed;
  }

  __device__ void operator()(int64_t box) const {
    regions[box] = boxes.template place<Real>(box, maps, pooled);
    assert_batch_index(regions[box].fate);
  }

  // From one pooled channel to the next, in the maps.
  __device__ int64_t channel_step() const { return boxes.slices(pooled) * maps.channel_stride; }
};

inline constexpr int kChannelsPerThread = 8;  // which share the geometry

// A thread sums one bin. Its channels are `groups` apart, so that in channels_last a warp's are
// adjacent.
template <class T, class Placed>
struct PoolTaps {
  Placed call;
  Maps groups;  // the pooled shape, with a channel per thread

  __device__ void operator()(int64_t index) const {
    const Element bin = element_at(groups, index);
    const auto region = call.regions[bin.image];
    if (region.pooled() && call.boxes.is_long_sum(region, bin.y, bin.x)) {
      pool<double>(bin, region);
    } else {
      pool<Sum<T>>(bin, region);
    }
  }

  template <class S>
  __device__ __forceinline__ void pool(const Element& bin,
                                       const typename Placed::Placed& region) const {
    const int channels =
        static_cast<int>(ceil_div(call.pooled.channels - bin.channel, groups.channels));
    S sums[kChannelsPerThread] = {};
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
            const S value = static_cast<Sum<T>>(pixel[c * step]);
            sums[c] = std::fma(static_cast<S>(weight), value, sums[c]);
          }
        }
      });
    }
    DETOPS_UNROLL
    for (int c = 0; c < kChannelsPerThread; ++c) {
      if (c >= channels) break;
      *call.pooled.template at<T>(bin.image, bin.channel + c * groups.channels, bin.y, bin.x) =
          static_cast<T>(region.pooled() ? static_cast<Sum<T>>(sums[c]) : region.blank());
    }
  }
};

template <class Real, class Boxes>
void pool_taps(const Maps& input, const Boxes& boxes, const Maps& output, Context& context) {
  using Placed = PlacedBoxes<Real, Boxes>;
  const Placed call = Placed::of(input, boxes, output, context);
  Maps groups = output;
  groups.channels = ceil_div(output.channels, kChannelsPerThread);
  with_type(Floats{}, input.dtype, [&]<class T>(T) {
    for_each(groups.numel(), context, PoolTaps<T, Placed>{call, groups});
  });
}

inline constexpr int kGatherSide = 16, kGatherChannels = 16;
static_assert(kGatherSide * kGatherSide == kThreads);

// A block owns a tile of one slice, with a thread per pixel, and takes its boxes in order.
template <class T, class Placed>
__global__ void __launch_bounds__(kThreads, 1)
    gather_taps_kernel(int64_t jobs, const __grid_constant__ Placed call) {
  using S = Sum<T>;
  const Maps &maps = call.maps, &pooled = call.pooled;
  for (int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    int64_t image = job;
    const Span xs =
        nth_span(take_digit(image, ceil_div(maps.width, kGatherSide)), kGatherSide, maps.width);
    const Span ys =
        nth_span(take_digit(image, ceil_div(maps.height, kGatherSide)), kGatherSide, maps.height);
    const int64_t slice = take_digit(image, call.boxes.slices(pooled));
    const int64_t channel =
        kGatherChannels * take_digit(image, ceil_div(pooled.channels, kGatherChannels));
    const int channels =
        static_cast<int>(lesser<int64_t>(kGatherChannels, pooled.channels - channel));
    const int y = ys.begin + threadIdx.x / kGatherSide, x = xs.begin + threadIdx.x % kGatherSide;
    const bool on_map = ys.contains(y) && xs.contains(x);

    S sums[kGatherChannels] = {};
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
            for (int c = 0; c < kGatherChannels; ++c) {
              if (c < channels) {
                sums[c] = std::fma(static_cast<S>(weight),
                                   static_cast<S>(bin[c * pooled.channel_stride]), sums[c]);
              }
            }
          });
    });

    DETOPS_UNROLL
    for (int c = 0; c < kGatherChannels; ++c) {
      if (!on_map || c >= channels) break;
      maps.template at<T>(image, slice, y, x)[(channel + c) * call.channel_step()] =
          static_cast<T>(sums[c]);
    }
  }
}

template <class Real, class Boxes>
void gather_taps(const Maps& pooled, const Boxes& boxes, const Maps& output, Context& context) {
  using Placed = PlacedBoxes<Real, Boxes>;
  const Placed call = Placed::of(output, boxes, pooled, context);
  const int64_t jobs = output.batch * ceil_div(pooled.channels, kGatherChannels) *
                       boxes.slices(pooled) * ceil_div(output.height, kGatherSide) *
                       ceil_div(output.width, kGatherSide);
  with_type(Floats{}, pooled.dtype, [&]<class T>(T) {
    launch(gather_taps_kernel<T, Placed>, jobs, kThreads, context, jobs, call);
  });
}

}  // namespace detops::cuda
