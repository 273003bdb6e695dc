#include "cuda/launch.cuh"
#include "ops/match_boxes/match_boxes.h"

namespace detops {
namespace {

using namespace cuda;

// Each target's best overlap is found in two steps: over every `parts`-th anchor, then over those.
template <class Coord>
struct BestOfPart {
  MatchBoxes task;
  int parts;
  Coord* by_part;  // [parts, targets]

  __device__ void operator()(int64_t target) const {
    const int part = unravel(target, parts);
    const Box<Coord> box = box_at<Coord>(task.targets, target);
    Coord best = kLowest<Coord>;
    for (int64_t anchor = part; anchor < task.anchor_count; anchor += parts) {
      best = Order<Coord>::max(best, iou(box, box_at<Coord>(task.anchors, anchor)));
    }
    by_part[int64_t{part} * task.target_count + target] = best;
  }
};

template <class Coord>
struct MergeParts {
  int targets, parts;
  Coord* by_part;  // the result replaces the first part

  __device__ void operator()(int64_t target) const {
    Coord best = by_part[target];
    for (int64_t part = 1; part < parts; ++part) {
      best = Order<Coord>::max(best, by_part[part * targets + target]);
    }
    by_part[target] = best;
  }
};

template <class Coord>
struct MatchAnchor {
  MatchBoxes task;
  const Coord* best_overlaps;  // or null

  __device__ void operator()(int64_t anchor) const {
    const Box<Coord> box = box_at<Coord>(task.anchors, anchor);
    Coord best = kLowest<Coord>;
    int argmax = 0;
    bool exempt = false;
    for (int target = 0; target < task.target_count; ++target) {
      const Coord overlap = iou(box_at<Coord>(task.targets, target), box);
      if (Order<Coord>::beats(overlap, best)) {
        best = overlap;
        argmax = target;
      }
      exempt |= best_overlaps && overlap == best_overlaps[target];
    }
    task.matches[anchor] = task.match_of(best, argmax, exempt);
  }
};

}  // namespace

template <>
void MatchBoxes::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, anchors.dtype, [&]<class Coord>(Coord) {
    Coord* best = nullptr;
    if (keep_best_anchors) {
      const int parts = static_cast<int>(min_of<int64_t>(ceil_div(anchor_count, 64), 1024));
      best = context.scratch<Coord>(int64_t{parts} * target_count);
      for_each(int64_t{parts} * target_count, context, BestOfPart<Coord>{*this, parts, best});
      for_each(target_count, context, MergeParts<Coord>{target_count, parts, best});
    }
    for_each(anchor_count, context, MatchAnchor<Coord>{*this, best});
  });
}

}  // namespace detops
