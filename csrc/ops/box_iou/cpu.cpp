#include <vector>

#include "cpu/order.h"
#include "cpu/runtime.h"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

constexpr int kPanel = 256;

// A run of boxes with each coordinate in vectors. The last box repeats to fill the last vector.
template <class Real>
struct Panel {
  using V = Vec<Real>;

  int count;
  alignas(kCacheLine) Real corners[4][kPanel];

  Panel(Array boxes, int64_t first, int64_t end)
      : count(static_cast<int>(lesser<int64_t>(kPanel, end - first))) {
    for (int i = 0; i < ceil_div(count, kLanes<V>) * kLanes<V>; ++i) {
      const Real* box = boxes.as<Real>() + 4 * (first + lesser(i, count - 1));
      for (int corner = 0; corner < 4; ++corner) corners[corner][i] = box[corner];
    }
  }

  // Calls visit(i, the IoU of `box` with the vector of boxes from i on).
  template <class Visit>
  DETOPS_INLINE void for_each_overlap(const Box<Real>& box, Visit visit) const {
    const Box<V> repeated{box.x1, box.y1, box.x2, box.y2};
    for (int i = 0, end = count; i < end; i += kLanes<V>) {
      visit(i, iou(repeated, {load<V>(corners[0] + i), load<V>(corners[1] + i),
                              load<V>(corners[2] + i), load<V>(corners[3] + i)}));
    }
  }
};

template <class Real>
void fill_matrix(const PairwiseIou& task) {
  constexpr int kRowsPerJob = 64;
  const int64_t panels = ceil_div(task.columns, kPanel), bands = ceil_div(task.rows, kRowsPerJob);
  const double cycles =
      1.0 * lesser<int64_t>(task.rows, kRowsPerJob) * lesser<int64_t>(task.columns, kPanel);
  parallel_for(task.batch * bands * panels, cycles, [&](int64_t job, Stateless) {
    const int64_t column = job % panels * kPanel, top = job / panels % bands * kRowsPerJob;
    const int64_t image = job / panels / bands;
    const Panel<Real> panel(task.second, image * task.columns + column, (image + 1) * task.columns);
    for (int64_t row = top; row < lesser(top + kRowsPerJob, task.rows); ++row) {
      Real* out = task.output.as<Real>() + (image * task.rows + row) * task.columns + column;
      panel.for_each_overlap(box_at<Real>(task.first, image * task.rows + row), [&](int i, auto v) {
        i + v.size() <= panel.count ? v.store(out + i) : v.store(out + i, panel.count - i);
      });
    }
  });
}

// The largest overlap of each target with any anchor.
template <class Real>
std::vector<Real> best_overlaps(const MatchBoxes& task, double cycles) {
  using V = Vec<Real>;
  const int64_t panels = ceil_div(task.anchor_count, kPanel);
  const int64_t parts = lesser<int64_t>(panels, threads_for(cycles));
  std::vector<V> by_part(parts * task.target_count, V(kLowest<Real>));
  parallel_jobs<Stateless>(parts, cycles, [&](int64_t part, Stateless) {
    for (int64_t index = part; index < panels; index += parts) {
      const Panel<Real> panel(task.anchors, index * kPanel, task.anchor_count);
      for (int target = 0; target < task.target_count; ++target) {
        V best = by_part[part * task.target_count + target];
        panel.for_each_overlap(box_at<Real>(task.targets, target),
                               [&](int, V overlap) { best = Order<V>::max(best, overlap); });
        by_part[part * task.target_count + target] = best;
      }
    }
  });

  std::vector<Real> best(task.target_count, kLowest<Real>);
  for (int64_t i = 0; i < std::ssize(by_part); ++i) {
    Real lanes[kLanes<V>];
    store(lanes, by_part[i]);
    Real& overall = best[i % task.target_count];
    for (const Real lane : lanes) overall = Order<Real>::max(overall, lane);
  }
  return best;
}

template <class Real>
void match(const MatchBoxes& task) {
  using V = Vec<Real>;
  const double cycles = (task.target_count + 10.0) * task.anchor_count;
  // No overlap equals NaN, so no anchor is exempt.
  const std::vector<Real> best = task.keep_best_anchors
                                     ? best_overlaps<Real>(task, cycles)
                                     : std::vector<Real>(task.target_count, kNaN<Real>);
  const int64_t panels = ceil_div(task.anchor_count, kPanel);
  parallel_for(panels, cycles / panels, [&](int64_t index, Stateless) {
    const Panel<Real> panel(task.anchors, index * kPanel, task.anchor_count);
    alignas(kCacheLine) Real overlaps[kPanel], winners[kPanel] = {}, exempt[kPanel] = {};
    std::fill_n(overlaps, kPanel, kLowest<Real>);
    for (int target = 0; target < task.target_count; ++target) {
      const V number(static_cast<Real>(target)), target_best(best[target]);
      panel.for_each_overlap(box_at<Real>(task.targets, target), [&](int i, V overlap) {
        const auto wins = Order<V>::beats(overlap, load<V>(overlaps + i));
        store(overlaps + i, Order<V>::choose(wins, overlap, load<V>(overlaps + i)));
        store(winners + i, Order<V>::choose(wins, number, load<V>(winners + i)));
        store(exempt + i, load<V>(exempt + i) | (overlap == target_best));
      });
    }
    for (int i = 0; i < panel.count; ++i) {
      task.matches[index * kPanel + i] =
          task.verdict(overlaps[i], static_cast<int>(winners[i]), exempt[i] != 0);
    }
  });
}

}  // namespace

template <>
void PairwiseIou::run<kTarget>(Context&) const {
  with_type(Reals{}, output.dtype, [&]<class Real>(Real) { fill_matrix<Real>(*this); });
}

template <>
void MatchBoxes::run<kTarget>(Context&) const {
  with_type(Reals{}, anchors.dtype, [&]<class Real>(Real) { match<Real>(*this); });
}

}  // namespace detops
