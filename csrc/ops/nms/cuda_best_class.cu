#include "core/maximum.h"
#include "cuda/reduce.cuh"
#include "ops/nms/best_class.h"

namespace detops {
namespace {

using namespace cuda;

template <class Score>
struct ScoredClass {
  Score score;
  int label;

  __device__ ScoredClass or_better(const ScoredClass& other) const {
    const bool wins = Order<Score>::beats(other.score, score) ||
                      (!Order<Score>::beats(score, other.score) && other.label < label);
    return wins ? other : *this;
  }
};

// kLanes adjacent lanes share a box: one where boxes are adjacent in memory, and eight, which fill
// a sector, where classes are.
template <class Score, int kLanes>
__global__ void __launch_bounds__(kThreads)
    best_class_kernel(const __grid_constant__ BestClass task) {
  const int64_t boxes = task.batch * task.count;
  const int64_t mine = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes;
  int64_t image = min_of(mine, boxes - 1);
  const int64_t box = unravel(image, task.count), stride = task.by_class ? task.count : 1;
  const Score* scores = task.scores.as<Score>() + image * task.count * task.classes +
                        (task.by_class ? box : box * task.classes);
  ScoredClass<Score> best{scores[0], 0};
  for (int i = threadIdx.x % kLanes; i < task.classes; i += kLanes) {
    const Score score = scores[i * stride];
    if (Order<Score>::beats(score, best.score)) best = {score, i};
  }
  best = warp_reduce<kLanes>(best, [](const auto& a, const auto& b) { return a.or_better(b); });
  if (mine < boxes && threadIdx.x % kLanes == 0) {
    task.best.as<Score>()[mine] = best.score;
    task.labels[mine] = best.label;
  }
}

template <class Score, int kLanes>
void search(const BestClass& task, const Context& context) {
  launch(best_class_kernel<Score, kLanes>, ceil_div(task.batch * task.count * kLanes, kThreads),
         kThreads, context, task);
}

}  // namespace

template <>
void BestClass::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, scores.dtype, [&]<class Score>(Score) {
    if (by_class) return search<Score, 1>(*this, context);
    search<Score, 8>(*this, context);
  });
}

}  // namespace detops
