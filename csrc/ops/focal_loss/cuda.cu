#include "cuda/indexing.cuh"
#include "cuda/reduce.cuh"
#include "ops/focal_loss/focal_loss.h"

namespace detops {
namespace {

using namespace cuda;

template <class T>
struct DeviceMath {
  static DETOPS_INLINE T exp_of_negative(T x) { return std::exp(x); }
  static DETOPS_INLINE T log1p(T x) { return std::log1p(x); }
  static DETOPS_INLINE T pow(T base, T exponent) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  }
};

// A block takes kElementsPerSum logits. A thread loads several before it computes any, so that the
// loads overlap.
template <class T, bool kBackward>
__global__ void __launch_bounds__(kThreads, kMinBlocks<T>)
    focal_loss_kernel(const __grid_constant__ FocalLoss task, Divisor<int> classes) {
  using Acc = AccType<T>;
  using Terms = FocalTerms<Acc, DeviceMath<Acc>>;
  constexpr int kAtOnce = sizeof(Acc) == 4 ? 4 : 1;
  const int64_t first = int64_t{blockIdx.x} * task.kElementsPerSum;
  const int count = static_cast<int>(min_of<int64_t>(task.kElementsPerSum, task.count - first));
  int64_t first_row = first;
  const int first_class = unravel(first_row, task.classes);
  const auto settings = task.settings<Terms>();

  Acc sum = 0;
  DETOPS_ROLLED_ON_GPU
  for (int start = threadIdx.x; start < count; start += kAtOnce * kThreads) {
    Acc logits[kAtOnce], targets[kAtOnce], grads[kAtOnce];
    bool ignored[kAtOnce];
    DETOPS_UNROLL
    for (int k = 0; k < kAtOnce; ++k) {
      const int i = min_of(start + k * kThreads, count - 1);
      logits[k] = task.logits.as<T>()[first + i];
      grads[k] = kBackward ? task.grad.as<Acc>()[task.one_grad ? 0 : first + i] : 0;
      ignored[k] = false;
      if (task.labels) {
        int row = first_class + i;
        const int own_class = classes.unravel(row);
        const int64_t label = task.labels[first_row + row];
        if (!task.is_valid(label)) {
          __assert_fail("detops: expected labels from 0 to the number of classes", __FILE__,
                        __LINE__, __func__);
        }
        targets[k] = label == own_class;
        ignored[k] = task.is_ignored(label);
      } else if (task.targets.dtype.bytes == sizeof(T)) {
        targets[k] = task.targets.as<T>()[first + i];
      } else {
        targets[k] = task.targets.as<Acc>()[first + i];
      }
    }
    DETOPS_UNROLL
    for (int k = 0; k < kAtOnce; ++k) {
      const int i = start + k * kThreads;
      if (i >= count) break;
      const Terms terms(logits[k], targets[k], settings);
      const Acc result = ignored[k] ? 0 : kBackward ? terms.slope() * grads[k] : terms.loss();
      sum += result;
      if (!task.sums) task.output.as<std::conditional_t<kBackward, T, Acc>>()[first + i] = result;
    }
  }
  if (kBackward || !task.sums) return;
  const double total = block_reduce<kThreads>(double{sum}, Add{});
  if (threadIdx.x == 0) task.sums[blockIdx.x] = total;
}

}  // namespace

template <>
void FocalLoss::run<Target::kCuda>(Context& context) const {
  with_type(Floats{}, logits.dtype, [&]<class T>(T) {
    launch(grad.data ? focal_loss_kernel<T, true> : focal_loss_kernel<T, false>,
           ceil_div(count, kElementsPerSum), kThreads, context, *this, Divisor<int>(classes));
  });
}

}  // namespace detops
