#include "core/sum.h"
#include "cuda/reduce.cuh"

namespace detops {
namespace {

using namespace cuda;

// Block b writes its share of the sum to total[b].
template <class T>
__global__ void __launch_bounds__(kThreads) sum_kernel(const __grid_constant__ Sum task) {
  double sum = 0;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < task.count; i += gridDim.x * kThreads) {
    sum += task.values.as<T>()[i];
  }
  sum = block_reduce<kThreads>(sum, Add{}) / task.divisor;
  if (threadIdx.x == 0) store_real(task.total, blockIdx.x, sum);
}

void launch_sum(const Sum& task, int64_t blocks, const Context& context) {
  with_type(ComputeTypes{}, task.values.dtype,
            [&]<class T>(T) { launch(sum_kernel<T>, blocks, kThreads, context, task); });
}

}  // namespace

template <>
void Sum::run<Target::kCuda>(Context& context) const {
  constexpr int kValuesPerBlock = 32 * kThreads, kMaxBlocks = 1024;
  if (count <= kValuesPerBlock) return launch_sum(*this, 1, context);
  const int64_t blocks = min_of<int64_t>(ceil_div(count, kValuesPerBlock), kMaxBlocks);
  const Array shares{context.scratch<double>(blocks), kDType<double>};
  launch_sum({values, count, 1, shares}, blocks, context);
  launch_sum({shares, blocks, divisor, total}, 1, context);
}

}  // namespace detops
