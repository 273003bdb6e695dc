// A thread per maximum. See Note [Reproducible scatter].
#include "cuda/indexing.cuh"
#include "cuda/scatter.cuh"
#include "ops/argmax_backward/argmax_backward.h"

namespace detops {
namespace {

using namespace cuda;

template <class Acc>
struct SendGradient {
  ArgmaxBackward task;
  ElementOrder<int64_t> order;

  template <class Add>
  __device__ __forceinline__ void operator()(int64_t index, const Add& add) const {
    const auto [box, channel, y, x] = order.at(index);
    const int64_t image = task.images[box];
    if (image < 0 || image >= task.sums.batch) return;
    const Destination<Acc> to = task.destination(task.argmax.at<Acc>(box, channel, y, x),
                                                 task.grad.height * task.argmax.row_stride,
                                                 *task.grad.at<Acc>(box, channel, y, x));
    const int64_t plane = task.sums.offset(image, channel);
    DETOPS_ROLLED_ON_GPU
    for (int corner = 0; corner < (task.samples() ? 4 : 1); ++corner) {
      if (!to.has(corner)) continue;
      add(plane + to.pixel(task.sums, corner) * task.sums.dense_pixel_stride(), to.share(corner));
    }
  }
};

}  // namespace

template <>
void ArgmaxBackward::run<Target::kCuda>(Context& context) const {
  const ElementOrder<int64_t> order(grad.channels, grad.height, grad.width,
                                    argmax.channels_innermost());
  with_type(ComputeTypes{}, sums.dtype, [&]<class Acc>(Acc) {
    const Scatter<Acc> scatter{.sums = sums.at<Acc>(0, 0),
                               .elements = sums.numel(),
                               .max_terms = grad.batch * grad.area(),
                               .deterministic = true};
    scatter.add(grad.numel(), SendGradient<Acc>{*this, order}, context);
  });
}

}  // namespace detops
