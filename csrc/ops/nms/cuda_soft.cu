// Soft-NMS in one block, since each selection waits for the last. A thread owns every
// kSoftThreads-th candidate: it decays them and finds their leader in one pass.
#include "cuda/launch.cuh"
#include "ops/nms/soft_nms.h"

namespace detops {
namespace {

using namespace cuda;

constexpr int kSoftThreads = 512, kWarps = kSoftThreads / kWarp;

template <class Real>
__device__ Leader<Real> warp_leader(Leader<Real> mine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const Leader<Real> other{__shfl_xor_sync(kAllLanes, mine.score, distance),
                             __shfl_xor_sync(kAllLanes, mine.index, distance)};
    if (other.leads(mine)) mine = other;
  }
  return mine;
}

template <class Decay, class Real = typename Decay::Number>
__global__ void __launch_bounds__(kSoftThreads, 1)
    soft_nms_kernel(const __grid_constant__ SoftSuppress task, Decay decay, Real* scores) {
  // Two in turn, so that a round needs one barrier.
  __shared__ Leader<Real> by_warp[2][kWarps];
  const Candidates& candidates = task.candidates;
  Leader<Real> mine{Decay::kOut, 0};
  const auto record = [&](int i, Real score) {
    scores[i] = score;
    if (score > mine.score) mine = {score, i};
  };
  for (int i = threadIdx.x; i < candidates.count; i += kSoftThreads) {
    record(i, decay.admit(candidates.scores.as<Real>()[i]));
  }

  int count = 0;
  for (; count < task.limit; ++count) {
    Leader<Real> best = warp_leader(mine);
    if (lane() == 0) by_warp[count % 2][warp()] = best;
    __syncthreads();
    for (const Leader<Real>& other : by_warp[count % 2]) {
      if (other.leads(best)) best = other;
    }
    if (best.score == Decay::kOut) break;
    if (threadIdx.x == 0) {
      task.kept[count] = best.index;
      task.scores.as<Real>()[count] = best.score;
    }

    const auto selected = candidates.box<Box<Real>>(0, best.index);
    const int64_t label = candidates.label(0, best.index);
    mine = {Decay::kOut, 0};
    for (int i = threadIdx.x; i < candidates.count; i += kSoftThreads) {
      Real score = i == best.index ? Decay::kOut : scores[i];
      if (score != Decay::kOut && candidates.label(0, i) == label) {
        const auto box = candidates.box<Box<Real>>(0, i);
        if (intersection(box, selected) > 0) score = decay(score, box, selected);
      }
      record(i, score);
    }
  }
  if (threadIdx.x == 0) *task.count = count;
}

}  // namespace

template <>
void SoftSuppress::run<Target::kCuda>(Context& context) const {
  with_decay(*this, [&]<class Decay>(Decay decay) {
    auto* current = context.scratch<typename Decay::Number>(candidates.count);
    launch(soft_nms_kernel<Decay>, 1, kSoftThreads, context, *this, decay, current);
  });
}

}  // namespace detops
