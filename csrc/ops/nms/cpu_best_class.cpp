#include "cpu/order.h"
#include "cpu/parallel.h"
#include "ops/nms/best_class.h"

namespace detops {
namespace {

// For the boxes in the lanes of a Pack, whose classes are `stride` apart.
template <class Pack, class Score>
DETOPS_INLINE void search_across_boxes(const Score* scores, int classes, int64_t stride,
                                       Score* best, int64_t* labels) {
  Maximum<Pack, 1> maximum(load<Pack>(scores), {0});
  for (int i = 1; i < classes; ++i) {
    maximum.update(load<Pack>(scores + i * stride), {static_cast<Score>(i)});
  }
  Score classes_found[kLanes<Pack>];
  store(best, maximum.value);
  store(classes_found, maximum.argmax[0]);
  for (int i = 0; i < kLanes<Pack>; ++i) labels[i] = static_cast<int>(classes_found[i]);
}

// For one box with adjacent classes: first the maximum, and then its place.
template <class Score>
DETOPS_INLINE void search_along_classes(const Score* scores, int classes, Score* best,
                                        int64_t* label) {
  using V = Vec<Score>;
  const int last = classes - kLanes<V>;  // the last vector overlaps the one before it
  if (last < 0) return search_across_boxes<Score>(scores, classes, 1, best, label);
  V largest = load<V>(scores + last);
  for (int i = 0; i < last; i += kLanes<V>) largest = Order<V>::max(largest, load<V>(scores + i));
  if (true_lanes(largest.is_nan()))
    return search_across_boxes<Score>(scores, classes, 1, best, label);
  const V wanted(*best = largest.largest_lane());
  // Searching from the end finds the first maximum without a branch that depends on its place.
  int found = 0;
  for (int end = classes; end > 0; end -= kLanes<V>) {
    const int first = max_of(end - kLanes<V>, 0);
    const unsigned lanes = true_lanes(load<V>(scores + first) == wanted);
    found = lanes != 0 ? first + std::countr_zero(lanes) : found;
  }
  *label = found;
}

template <class Score>
void search(const BestClass& task, int64_t image, int64_t begin, int64_t end) {
  const Score* scores = task.scores.as<Score>() + image * task.count * task.classes;
  Score* best = task.best.as<Score>() + image * task.count;
  int64_t* labels = task.labels + image * task.count;
  const auto across = [&]<class Pack>(Pack, int64_t i) {
    search_across_boxes<Pack>(scores + i, task.classes, task.count, best + i, labels + i);
  };
  int64_t i = begin;
  if (task.by_class) {
    for (; i + kLanes<Block<Score>> <= end; i += kLanes<Block<Score>>) across(Block<Score>(), i);
    for (; i < end; ++i) across(Score(), i);
  }
  for (; i < end; ++i) {
    search_along_classes(scores + i * task.classes, task.classes, best + i, labels + i);
  }
}

}  // namespace

template <>
void BestClass::run<kTarget>(Context&) const {
  constexpr int kBoxesPerJob = 256;
  const int64_t parts = ceil_div(count, kBoxesPerJob);
  with_type(ComputeTypes{}, scores.dtype, [&]<class Score>(Score) {
    const double cycles = min_of<int64_t>(count, kBoxesPerJob) * (10 + classes / 4.0);
    parallel_for(batch * parts, cycles, [&](int64_t job, Stateless) {
      const int64_t begin = unravel(job, parts) * kBoxesPerJob;
      search<Score>(*this, job, begin, min_of(count, begin + kBoxesPerJob));
    });
  });
}

}  // namespace detops
