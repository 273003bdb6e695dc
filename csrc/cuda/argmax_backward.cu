// A thread per bin and a few channels. See Note [Reproducible scatter].
#include "core/argmax_backward.h"
#include "cuda/indexing.cuh"
#include "cuda/scatter.cuh"

namespace detops {
namespace {

using namespace cuda;

template <class Acc>
struct SendGradient {
  ArgmaxBackward task;
  ChannelGroups groups;

  template <class Add>
  __device__ __forceinline__ void operator()(int64_t thread, const Add& add) const {
    const auto [box, first, y, x] = groups.order.at(thread);
    const int64_t image = task.images[box];
    if (image < 0 || image >= task.sums.batch) return;
    const Acc* argmax = task.argmax.at<Acc>(box, first, y, x);
    const Acc* gradient = task.grad.at<Acc>(box, first, y, x);
    int64_t plane = task.sums.offset(image, first);
    DETOPS_ROLLED_ON_GPU
    for (int64_t channel = first; channel < task.grad.channels; channel += groups.step) {
      const Destination<Acc> to =
          task.destination(argmax, task.grad.height * task.argmax.row_stride, *gradient);
      DETOPS_ROLLED_ON_GPU
      for (int corner = 0; corner < (task.samples() ? 4 : 1); ++corner) {
        if (!to.has(corner)) continue;
        add(plane + to.pixel(task.sums, corner) * task.sums.dense_pixel_stride(), to.share(corner));
      }
      argmax += groups.step * task.argmax.channel_stride;
      gradient += groups.step * task.grad.channel_stride;
      plane += groups.step * task.sums.channel_stride;
    }
  }
};

}  // namespace

template <>
void ArgmaxBackward::run<Target::kCuda>(Context& context) const {
  const ChannelGroups groups(grad, 4);
  with_type(ComputeTypes{}, sums.dtype, [&]<class Acc>(Acc) {
    const Scatter<Acc> scatter{.sums = sums.at<Acc>(0, 0),
                               .elements = sums.numel(),
                               .max_terms = grad.batch * grad.area(),
                               .deterministic = true};
    fill_bytes(scatter.sums, scatter.elements, 0, context);
    scatter.add(groups.threads, SendGradient<Acc>{*this, groups}, context);
  });
}

}  // namespace detops
