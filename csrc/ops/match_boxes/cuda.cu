#include "core/score.h"
#include "cuda/reduce.cuh"
#include "ops/match_boxes/match_boxes.h"

namespace detops {
namespace {

using namespace cuda;

// Most pairs are apart, and skip the division.
template <class Coord>
__device__ __forceinline__ Coord overlap_of(const MatchBoxes& task, const Box<Coord>& target,
                                            const Box<Coord>& anchor) {
  if (intersection(target, anchor) == 0 && target.area() + anchor.area() > 0) return 0;
  return MatchBoxes::overlap(target, anchor, static_cast<Coord>(task.min_union));
}

// Integer atomics give the same maximum in any order. These keys descend as overlaps ascend, from
// all ones for none to the least for NaN.
template <class Coord>
using OverlapKey = std::conditional_t<sizeof(Coord) == 4, unsigned, unsigned long long>;

template <class Coord>
__device__ __forceinline__ OverlapKey<Coord> key_of(Coord overlap) {
  return score_key(overlap) ^ OverlapKey<Coord>{1} << (8 * sizeof(Coord) - 1);
}

constexpr int kTargetsAtOnce = 4, kAnchorsPerBlock = 8 * kThreads;

// A block finds the best overlaps of a few targets with a run of anchors.
template <class Coord>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Coord>)
    best_overlaps_kernel(int64_t jobs, const __grid_constant__ MatchBoxes task,
                         OverlapKey<Coord>* keys) {
  for (int64_t job = blockIdx.x; job < jobs; job += gridDim.x) {
    int64_t run = job;
    const int first = kTargetsAtOnce * unravel(run, ceil_div(task.target_count, kTargetsAtOnce));
    const auto target_at = [&](int k) { return min_of(first + k, task.target_count - 1); };
    Box<Coord> targets[kTargetsAtOnce];
    Coord best[kTargetsAtOnce];
    DETOPS_UNROLL
    for (int k = 0; k < kTargetsAtOnce; ++k) {
      targets[k] = box_at<Coord>(task.targets, target_at(k));
      best[k] = kLowest<Coord>;
    }
    const int64_t end = min_of(task.anchor_count, (run + 1) * kAnchorsPerBlock);
    for (int64_t i = run * kAnchorsPerBlock + threadIdx.x; i < end; i += kThreads) {
      const Box<Coord> anchor = box_at<Coord>(task.anchors, i);
      DETOPS_UNROLL
      for (int k = 0; k < kTargetsAtOnce; ++k) {
        best[k] = Order<Coord>::max(best[k], overlap_of(task, targets[k], anchor));
      }
    }
    DETOPS_UNROLL
    for (int k = 0; k < kTargetsAtOnce; ++k) {
      const auto key = warp_reduce(key_of(best[k]), [](auto a, auto b) { return min_of(a, b); });
      if (lane() == 0) atomicMin(keys + target_at(k), key);
    }
  }
}

template <class Coord>
struct MatchAnchor {
  MatchBoxes task;
  const OverlapKey<Coord>* best_keys;  // or null

  __device__ void operator()(int64_t anchor) const {
    const Box<Coord> box = box_at<Coord>(task.anchors, anchor);
    Coord best = kLowest<Coord>;
    const auto min_claim = static_cast<Coord>(task.min_claim);
    int argmax = 0, claim = MatchBoxes::kUnclaimed;
    for (int target = 0; target < task.target_count; ++target) {
      const Coord overlap = overlap_of(task, box_at<Coord>(task.targets, target), box);
      if (Order<Coord>::beats(overlap, best)) {
        best = overlap;
        argmax = target;
      }
      if (best_keys && overlap >= min_claim && key_of(overlap) == best_keys[target]) claim = target;
    }
    task.write(anchor, best, argmax, claim);
  }
};

}  // namespace

template <>
void MatchBoxes::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, anchors.dtype, [&]<class Coord>(Coord) {
    OverlapKey<Coord>* keys = nullptr;
    if (has_claims()) {
      keys = context.scratch<OverlapKey<Coord>>(target_count);
      fill_bytes(keys, target_count, 0xff, context);
      const int64_t jobs =
          ceil_div(target_count, kTargetsAtOnce) * ceil_div(anchor_count, kAnchorsPerBlock);
      launch(best_overlaps_kernel<Coord>, jobs, kThreads, context, jobs, *this, keys);
    }
    for_each<kMinBlocks<Coord>>(anchor_count, context, MatchAnchor<Coord>{*this, keys});
  });
}

}  // namespace detops
