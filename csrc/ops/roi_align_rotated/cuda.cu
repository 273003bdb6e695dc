// Rotated RoIAlign. Forward has a thread per bin. Backward has one per pixel, which gathers from
// the boxes in order, so it needs no atomics.
#include "cuda/indexing.cuh"
#include "cuda/regions.cuh"
#include "ops/roi_align_rotated/roi_align_rotated.h"

namespace detops {
namespace {

using namespace cuda;

template <class Coord>
struct RegionAndFootprint {
  RotatedRegion<Coord> region;
  Rectangle footprint;  // empty unless it is pooled
};

// The arguments of a call, and its boxes, which a first kernel places on the maps.
template <class Coord>
struct Call {
  Maps maps, pooled;
  RotatedRois rois;
  RegionAndFootprint<Coord>* boxes;

  static Call of(const Maps& maps, const RotatedRois& rois, const Maps& pooled, Context& context) {
    const Call call{maps, pooled, rois, context.scratch<RegionAndFootprint<Coord>>(pooled.batch)};
    for_each(pooled.batch, context, call);
    return call;
  }

  __device__ void operator()(int64_t box) const {
    const RotatedRegion<Coord> region = rois.region_of<Coord>(box, maps, pooled);
    assert_batch_index(region.status);
    boxes[box] = {region,
                  region.pooled() ? region.pixel_span(pooled.height, pooled.width) : Rectangle{}};
  }
};

constexpr int kChannelsPerThread = 8;

template <class T, class Coord>
struct PoolBin {
  Call<Coord> call;
  ChannelGroups groups;

  __device__ void operator()(int64_t index) const {
    const Element<int64_t> bin = groups.order.at(index);
    const RotatedRegion<Coord> region = call.boxes[bin.image].region;
    if (region.pooled() && region.has_long_sums()) {
      pool<double>(bin, region);
    } else {
      pool<AccType<T>>(bin, region);
    }
  }

  template <class Acc>
  __device__ __forceinline__ void pool(const Element<int64_t>& bin,
                                       const RotatedRegion<Coord>& region) const {
    const int channels =
        quotient(call.pooled.channels - bin.channel + groups.step - 1, groups.step);
    Acc sums[kChannelsPerThread] = {};
    const T* first = call.maps.template at<T>(region.image, bin.channel);
    const int64_t step = groups.step * call.maps.channel_stride;
    const auto add = [&](int y, int x, Coord weight) {
      const T* pixel = first + call.maps.offset(0, 0, y, x);
      DETOPS_UNROLL
      for (int c = 0; c < kChannelsPerThread; ++c) {
        if (c < channels) {
          const Acc value = static_cast<AccType<T>>(*pixel);
          sums[c] = std::fma(static_cast<Acc>(weight), value, sums[c]);
          pixel += step;
        }
      }
    };
    if (region.pooled()) {
      region.for_each_sample(bin.y, bin.x, region.view_of(region.whole_map()),
                             [&](Coord y, Coord x) { region.for_each_corner(y, x, add); });
    }
    DETOPS_UNROLL
    for (int c = 0; c < kChannelsPerThread; ++c) {
      if (c >= channels) break;
      *call.pooled.template at<T>(bin.image, bin.channel + c * groups.step, bin.y, bin.x) =
          static_cast<T>(region.pooled() ? static_cast<AccType<T>>(sums[c]) : region.fill_value());
    }
  }
};

// Calls visit(i, j, weight) for each bin that taps pixel (y, x).
template <class Coord, class Visit>
__device__ __forceinline__ void for_each_bin(const RotatedRegion<Coord>& region, int y, int x,
                                             const Maps& pooled, Visit visit) {
  const auto view = region.view_of({{y, y + 1}, {x, x + 1}});
  const Span is = region.y.bins_between(pooled.height, view.v);
  const Span js = region.x.bins_between(pooled.width, view.u);
  for (int i = is.begin; i < is.end; ++i) {
    for (int j = js.begin; j < js.end; ++j) {
      Coord sum = 0;
      bool touched = false;
      region.for_each_sample(i, j, view, [&](Coord at_y, Coord at_x) {
        region.for_each_corner(at_y, at_x, [&](int row, int column, Coord weight) {
          if (row == y && column == x) {
            sum += weight;
            touched = true;
          }
        });
      });
      if (touched) visit(i, j, sum);
    }
  }
}

// The whole block calls visit(box), in order, for each box that passes test(box).
template <class Test, class Visit>
__device__ __forceinline__ void for_each_box_where(int64_t boxes, Test test, Visit visit) {
  __shared__ unsigned hits[kWarps];
  for (int64_t first = 0; first < boxes; first += kThreads) {
    const bool hit = first + threadIdx.x < boxes && test(first + threadIdx.x);
    const unsigned warp_hits = __ballot_sync(kAllLanes, hit);
    if (lane() == 0) hits[warp()] = warp_hits;
    if (!__syncthreads_or(hit)) continue;
    for (int word = 0; word < kWarps; ++word) {
      for (unsigned rest = hits[word]; rest != 0; rest &= rest - 1) {
        visit(first + word * kWarp + __ffs(rest) - 1);
      }
    }
    __syncthreads();
  }
}

constexpr int kTileSide = 16, kChannelsPerTile = 16;
static_assert(kTileSide * kTileSide == kThreads);

template <class T, class Coord>
__global__ void __launch_bounds__(kThreads, 1)
    gather_pixels_kernel(int64_t jobs, const __grid_constant__ Call<Coord> call) {
  using Acc = AccType<T>;
  const Maps &maps = call.maps, &pooled = call.pooled;
  for (int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    int64_t image = job;
    const Span xs =
        nth_span(unravel(image, ceil_div(maps.width, kTileSide)), kTileSide, maps.width);
    const Span ys =
        nth_span(unravel(image, ceil_div(maps.height, kTileSide)), kTileSide, maps.height);
    const int64_t channel =
        kChannelsPerTile * unravel(image, ceil_div(pooled.channels, kChannelsPerTile));
    const int channels =
        static_cast<int>(min_of<int64_t>(kChannelsPerTile, pooled.channels - channel));
    const int y = ys.begin + threadIdx.x / kTileSide, x = xs.begin + threadIdx.x % kTileSide;

    Acc sums[kChannelsPerTile] = {};
    const auto touches_tile = [&](int64_t box) {
      const auto& [region, footprint] = call.boxes[box];
      return region.image == image && footprint.rows.overlaps(ys) && footprint.columns.overlaps(xs);
    };
    for_each_box_where(pooled.batch, touches_tile, [&](int64_t box) {
      const auto& [region, footprint] = call.boxes[box];
      if (!footprint.rows.contains(y) || !footprint.columns.contains(x)) return;
      for_each_bin(region, y, x, pooled, [&](int i, int j, Coord weight) {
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
      if (!ys.contains(y) || !xs.contains(x) || c >= channels) break;
      *maps.template at<T>(image, channel + c, y, x) = static_cast<T>(sums[c]);
    }
  }
}

}  // namespace

template <>
void RotatedForward::run<Target::kCuda>(Context& context) const {
  const ChannelGroups groups(output, kChannelsPerThread);
  with_type(ComputeTypes{}, boxes.rois.dtype, [&]<class Coord>(Coord) {
    const auto call = Call<Coord>::of(input, boxes, output, context);
    with_type(Floats{}, input.dtype, [&]<class T>(T) {
      for_each<min_of(kMinBlocks<T, Coord>, 2)>(groups.threads, context,
                                                PoolBin<T, Coord>{call, groups});
    });
  });
}

template <>
void RotatedBackward::run<Target::kCuda>(Context& context) const {
  const int64_t jobs = grad_input.batch * ceil_div(grad_input.channels, kChannelsPerTile) *
                       ceil_div(grad_input.height, kTileSide) *
                       ceil_div(grad_input.width, kTileSide);
  with_type(ComputeTypes{}, boxes.rois.dtype, [&]<class Coord>(Coord) {
    const auto call = Call<Coord>::of(grad_input, boxes, grad_output, context);
    with_type(Floats{}, grad_output.dtype, [&]<class T>(T) {
      launch(gather_pixels_kernel<T, Coord>, jobs, kThreads, context, jobs, call);
    });
  });
}

}  // namespace detops
