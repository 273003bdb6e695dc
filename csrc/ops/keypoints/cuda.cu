// A block searches one heatmap's grid. Lanes take neighbouring columns, and warps share the rows.
#include "cuda/launch.cuh"
#include "ops/keypoints/keypoints.h"

namespace detops {
namespace {

using namespace cuda;

constexpr int kWarps = kThreads / kWarp;

template <class S>
__device__ Peak<S> search_own_points(const S* heatmap, Grid grid) {
  Peak<S> peak = Peak<S>::none();
  for (int x = lane(); x < grid.x.points; x += kWarp) {
    const CubicTaps<S> across = grid.x.taps<S>(x);
    const auto stretched = [&](int64_t row) {
      return across.template blend<S>(
          [&](int column) { return heatmap[row * grid.x.size + column]; });
    };
    for (int y = warp(); y < grid.y.points; y += kWarps) {
      peak.offer({grid.y.taps<S>(y).template blend<S>(stretched), y * grid.x.points + x});
    }
  }
  return peak;
}

template <class S>
__global__ void __launch_bounds__(kThreads, kLeastBlocks<S>)
    find_keypoints_kernel(int64_t maps, const __grid_constant__ FindKeypoints task) {
  __shared__ Peak<S> by_warp[kWarps];
  for (int64_t map = blockIdx.x; map < maps; map += gridDim.x) {
    Peak<S> peak =
        search_own_points(task.heatmaps.at<S>(0, 0) + map * task.heatmaps.area(), task.grid(map));
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      peak.offer({__shfl_xor_sync(kAllLanes, peak.value, distance),
                  __shfl_xor_sync(kAllLanes, peak.place, distance)});
    }
    if (lane() == 0) by_warp[warp()] = peak;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (const Peak<S>& other : by_warp) peak.offer(other);
      task.report(map, peak);
    }
    __syncthreads();
  }
}

}  // namespace

template <>
void FindKeypoints::run<Target::kCuda>(Context& context) const {
  const int64_t maps = heatmaps.batch * heatmaps.channels;
  with_type(Reals{}, heatmaps.dtype, [&]<class S>(S) {
    launch(find_keypoints_kernel<S>, maps, kThreads, context, maps, *this);
  });
}

}  // namespace detops
