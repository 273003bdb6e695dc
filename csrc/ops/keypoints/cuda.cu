// A block searches one heatmap's grid. Lanes take neighbouring columns, and warps share the rows.
#include "cuda/reduce.cuh"
#include "ops/keypoints/keypoints.h"

namespace detops {
namespace {

using namespace cuda;

template <class Acc>
__device__ Peak<Acc> search_own_points(const Acc* heatmap, Grid grid) {
  Peak<Acc> peak = Peak<Acc>::none();
  for (int x = lane(); x < grid.x.points; x += kWarp) {
    const CubicTaps<Acc> across = grid.x.taps<Acc>(x);
    const auto stretched = [&](int64_t row) {
      return across.template blend<Acc>(
          [&](int column) { return heatmap[row * grid.x.size + column]; });
    };
    for (int y = warp(); y < grid.y.points; y += kWarps) {
      peak.update({grid.y.taps<Acc>(y).template blend<Acc>(stretched), grid.index_of(y, x)});
    }
  }
  return peak;
}

template <class Acc>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Acc>)
    find_keypoints_kernel(int64_t maps, const __grid_constant__ FindKeypoints task) {
  for (int64_t map = blockIdx.x; map < maps; map += gridDim.x) {
    const Grid grid = task.grid(map);
    if (!grid.fits()) {
      __assert_fail("detops: expected boxes for keypoints with sides of at most 65535", __FILE__,
                    __LINE__, __func__);
    }
    Peak<Acc> peak =
        search_own_points(task.heatmaps.at<Acc>(0, 0) + map * task.heatmaps.area(), grid);
    peak = block_reduce<kThreads>(peak, [](Peak<Acc> a, Peak<Acc> b) {
      a.update(b);
      return a;
    });
    if (threadIdx.x == 0) task.report(map, peak);
  }
}

}  // namespace

template <>
void FindKeypoints::run<Target::kCuda>(Context& context) const {
  const int64_t maps = heatmaps.batch * heatmaps.channels;
  with_type(ComputeTypes{}, heatmaps.dtype, [&]<class Acc>(Acc) {
    launch(find_keypoints_kernel<Acc>, maps, kThreads, context, maps, *this);
  });
}

}  // namespace detops
