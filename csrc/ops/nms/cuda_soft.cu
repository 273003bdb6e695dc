// Soft-NMS in one block, since each selection waits for the last. A thread owns every
// kSoftThreads-th candidate: it decays them and finds the best in one pass.
#include "cuda/reduce.cuh"
#include "ops/nms/soft_nms.h"

namespace detops {
namespace {

template <class Coord>
struct ScoredIndex {
  Coord score;
  int index;

  DETOPS_INLINE bool precedes(const ScoredIndex& other) const {
    return score > other.score || (score == other.score && index < other.index);
  }
};

using namespace cuda;

constexpr int kSoftThreads = 512;

template <class Decay, class Coord = typename Decay::Coord>
__global__ void __launch_bounds__(kSoftThreads, 1)
    soft_nms_kernel(const __grid_constant__ SoftSuppress task, Decay decay, Coord* scores) {
  const Candidates& candidates = task.candidates;
  ScoredIndex<Coord> mine{Decay::kOut, 0};
  const auto record = [&](int i, Coord score) {
    scores[i] = score;
    if (score > mine.score) mine = {score, i};
  };
  for (int i = threadIdx.x; i < candidates.count; i += kSoftThreads) {
    record(i, decay.admit(candidates.scores.as<Coord>()[i]));
  }

  int count = 0;
  for (; count < task.limit; ++count) {
    const ScoredIndex<Coord> best =
        block_reduce<kSoftThreads>(mine, [](auto a, auto b) { return b.precedes(a) ? b : a; });
    if (best.score == Decay::kOut) break;
    if (threadIdx.x == 0) {
      task.kept[count] = best.index;
      task.scores.as<Coord>()[count] = best.score;
    }

    const auto selected = candidates.box<Box<Coord>>(0, best.index);
    const int64_t label = candidates.label(0, best.index);
    mine = {Decay::kOut, 0};
    for (int i = threadIdx.x; i < candidates.count; i += kSoftThreads) {
      Coord score = i == best.index ? Decay::kOut : scores[i];
      if (score != Decay::kOut && candidates.label(0, i) == label) {
        const auto box = candidates.box<Box<Coord>>(0, i);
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
    auto* current = context.scratch<typename Decay::Coord>(candidates.count);
    launch(soft_nms_kernel<Decay>, 1, kSoftThreads, context, *this, decay, current);
  });
}

}  // namespace detops
