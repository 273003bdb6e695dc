#include "cuda/launch.cuh"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

using namespace cuda;

template <class Shape, class Out>
struct WriteIou {
  const Shape *first, *second;
  int64_t rows, columns;
  Out* output;

  __device__ void operator()(int64_t index) const {
    int64_t row = index;
    const int64_t column = take_digit(row, columns);
    int64_t image = row;
    take_digit(image, rows);
    output[index] = static_cast<Out>(iou(first[row], second[image * columns + column]));
  }
};

template <class Shape, class Out>
void write_matrix(const PairwiseIou& task, const Shape* first, const Shape* second, Out* output,
                  const Context& context) {
  for_each(task.batch * task.rows * task.columns, context,
           WriteIou<Shape, Out>{first, second, task.rows, task.columns, output});
}

struct TurnBoxes {
  const double* values;
  RotatedBox<double>* boxes;

  __device__ void operator()(int64_t i) const {
    boxes[i] = RotatedBox<double>::from(values + 5 * i);
  }
};

const RotatedBox<double>* turned(Array values, int64_t count, Context& context) {
  auto* boxes = context.scratch<RotatedBox<double>>(count);
  for_each(count, context, TurnBoxes{values.as<double>(), boxes});
  return boxes;
}

// Each target's best overlap is found in two steps: over every `parts`-th anchor, then over those.
template <class Real>
struct BestOfPart {
  MatchBoxes task;
  int parts;
  Real* by_part;  // [parts, targets]

  __device__ void operator()(int64_t target) const {
    const int part = take_digit(target, parts);
    const Box<Real> box = box_at<Real>(task.targets, target);
    Real best = kLowest<Real>;
    for (int64_t anchor = part; anchor < task.anchor_count; anchor += parts) {
      best = Order<Real>::max(best, iou(box, box_at<Real>(task.anchors, anchor)));
    }
    by_part[int64_t{part} * task.target_count + target] = best;
  }
};

template <class Real>
struct MergeParts {
  int targets, parts;
  Real* by_part;  // the result replaces the first part

  __device__ void operator()(int64_t target) const {
    Real best = by_part[target];
    for (int64_t part = 1; part < parts; ++part) {
      best = Order<Real>::max(best, by_part[part * targets + target]);
    }
    by_part[target] = best;
  }
};

template <class Real>
struct MatchAnchor {
  MatchBoxes task;
  const Real* best_overlaps;  // or null

  __device__ void operator()(int64_t anchor) const {
    const Box<Real> box = box_at<Real>(task.anchors, anchor);
    Real best = kLowest<Real>;
    int winner = 0;
    bool exempt = false;
    for (int target = 0; target < task.target_count; ++target) {
      const Real overlap = iou(box_at<Real>(task.targets, target), box);
      if (Order<Real>::beats(overlap, best)) best = overlap, winner = target;
      exempt |= best_overlaps && overlap == best_overlaps[target];
    }
    task.matches[anchor] = task.verdict(best, winner, exempt);
  }
};

}  // namespace

template <>
void PairwiseIou::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, output.dtype, [&]<class Real>(Real) {
    write_matrix(*this, first.as<const Box<Real>>(), second.as<const Box<Real>>(),
                 output.as<Real>(), context);
  });
}

template <>
void RotatedIou::run<Target::kCuda>(Context& context) const {
  const auto* a = turned(first, batch * rows, context);
  const auto* b = turned(second, batch * columns, context);
  with_type(Reals{}, output.dtype,
            [&]<class Real>(Real) { write_matrix(*this, a, b, output.as<Real>(), context); });
}

template <>
void MatchBoxes::run<Target::kCuda>(Context& context) const {
  with_type(Reals{}, anchors.dtype, [&]<class Real>(Real) {
    Real* best = nullptr;
    if (keep_best_anchors) {
      const int parts = static_cast<int>(lesser<int64_t>(ceil_div(anchor_count, 64), 1024));
      best = context.scratch<Real>(int64_t{parts} * target_count);
      for_each(int64_t{parts} * target_count, context, BestOfPart<Real>{*this, parts, best});
      for_each(target_count, context, MergeParts<Real>{target_count, parts, best});
    }
    for_each(anchor_count, context, MatchAnchor<Real>{*this, best});
  });
}

}  // namespace detops
