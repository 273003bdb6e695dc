#include "cuda/launch.cuh"
#include "ops/argmax_backward/argmax_backward.h"

namespace detops {
namespace {

using namespace cuda;

// Lanes that hit the same element take turns, lowest first, so the sum has one order.
template <class Acc>
__device__ void add_in_lane_order(Acc* plane, bool pending, int64_t offset, Acc value) {
  if (__ballot_sync(kAllLanes, pending) == 0) return;
  const unsigned ahead = __match_any_sync(kAllLanes, pending ? offset : -1) & ((1u << lane()) - 1);
  for (int turn = 0; __ballot_sync(kAllLanes, pending) != 0; ++turn) {
    if (pending && turn == __popc(ahead)) {
      plane[offset] += value;
      pending = false;
    }
    __syncwarp();
  }
}

// A warp owns one channel of one image, and takes its boxes in order.
template <class Acc>
__global__ void __launch_bounds__(kWarp)
    argmax_backward_kernel(const __grid_constant__ ArgmaxBackward task) {
  for (int64_t job = blockIdx.x; job < task.sums.batch * task.sums.channels; job += gridDim.x) {
    int64_t image = job;
    const int64_t channel = unravel(image, task.sums.channels);
    Acc* plane = task.sums.at<Acc>(image, channel);
    for (int64_t pixel = lane(); pixel < task.sums.area(); pixel += kWarp) {
      plane[pixel * task.sums.dense_pixel_stride()] = 0;
    }
    __syncwarp();
    for (int64_t box = 0; box < task.grad.batch; ++box) {
      if (task.images[box] != image) continue;
      for (int64_t first = 0; first < task.grad.area(); first += kWarp) {
        const int64_t bin = first + lane();
        Destination<Acc> to;
        if (bin < task.grad.area()) {
          const int64_t step = task.argmax.dense_pixel_stride();
          to = task.destination(
              task.argmax.at<Acc>(box, channel) + bin * step, task.grad.area() * step,
              task.grad.at<Acc>(box, channel)[bin * task.grad.dense_pixel_stride()]);
        }
        for (int corner = 0; corner < 4; ++corner) {
          add_in_lane_order(plane, to.has(corner),
                            to.pixel(task.sums, corner) * task.sums.dense_pixel_stride(),
                            to.share(corner));
        }
      }
    }
  }
}

}  // namespace

template <>
void ArgmaxBackward::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, sums.dtype, [&]<class Acc>(Acc) {
    launch(argmax_backward_kernel<Acc>, sums.batch * sums.channels, kWarp, context, *this);
  });
}

}  // namespace detops
