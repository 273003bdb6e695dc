#include <algorithm>
#include <vector>

#include "core/box.h"
#include "cpu/box_panel.h"
#include "cpu/order.h"
#include "cpu/parallel.h"
#include "ops/match_boxes/match_boxes.h"

namespace detops {
namespace {

constexpr int kPanel = 256;

// The anchors from kPanel * index on.
template <class Coord>
struct AnchorPanel : BoxPanel<Box<Coord>, kPanel> {
  AnchorPanel(const MatchBoxes& task, int64_t index)
      : BoxPanel<Box<Coord>, kPanel>(
            task.anchor_count - index * kPanel,
            [&](int i) { return box_at<Coord>(task.anchors, index * kPanel + i); }),
        min_union(static_cast<Coord>(task.min_union)) {}

  Coord min_union;

  // Calls visit(i, the IoU of `box` with the vector of anchors from i on).
  template <class Visit>
  DETOPS_INLINE void for_each_overlap(const Box<Coord>& box, Visit visit) const {
    const auto repeated = Chunk<Box<Coord>>::repeating(box).boxes;
    const Vec<Coord> least(min_union);
    for (int i = 0, end = this->count; i < end; i += kLanes<Vec<Coord>>) {
      visit(i, MatchBoxes::overlap(repeated, this->at(i), least));
    }
  }
};

// The largest overlap of each target with any anchor.
template <class Coord>
std::vector<Coord> best_overlaps(const MatchBoxes& task, double cycles) {
  using V = Vec<Coord>;
  const int64_t panels = ceil_div(task.anchor_count, kPanel);
  const int64_t parts = min_of<int64_t>(panels, threads_for(cycles));
  std::vector<V> by_part(parts * task.target_count, V(kLowest<Coord>));
  parallel_jobs<Stateless>(parts, cycles, [&](int64_t part, Stateless) {
    for (int64_t index = part; index < panels; index += parts) {
      const AnchorPanel<Coord> panel(task, index);
      for (int target = 0; target < task.target_count; ++target) {
        V best = by_part[part * task.target_count + target];
        panel.for_each_overlap(box_at<Coord>(task.targets, target),
                               [&](int, V overlap) { best = Order<V>::max(best, overlap); });
        by_part[part * task.target_count + target] = best;
      }
    }
  });

  std::vector<Coord> best(task.target_count, kLowest<Coord>);
  for (int64_t i = 0; i < std::ssize(by_part); ++i) {
    Coord lanes[kLanes<V>];
    store(lanes, by_part[i]);
    Coord& overall = best[i % task.target_count];
    for (const Coord lane : lanes) overall = Order<Coord>::max(overall, lane);
  }
  return best;
}

template <class Coord>
void match(const MatchBoxes& task) {
  using V = Vec<Coord>;
  const double cycles = (task.target_count + 10.0) * task.anchor_count;
  // A target that must claim nothing gets NaN as its best overlap, since nothing equals NaN.
  std::vector<Coord> best = task.has_claims() ? best_overlaps<Coord>(task, cycles)
                                              : std::vector<Coord>(task.target_count, kNaN<Coord>);
  std::ranges::replace_if(
      best, [&](Coord overlap) { return overlap < static_cast<Coord>(task.min_claim); },
      kNaN<Coord>);
  const int64_t panels = ceil_div(task.anchor_count, kPanel);
  parallel_for(panels, cycles / panels, [&](int64_t index, Stateless) {
    const AnchorPanel<Coord> panel(task, index);
    alignas(kCacheLine) Coord overlaps[kPanel], argmax[kPanel] = {}, claims[kPanel];
    std::fill_n(claims, kPanel, MatchBoxes::kUnclaimed);
    std::fill_n(overlaps, kPanel, kLowest<Coord>);
    for (int target = 0; target < task.target_count; ++target) {
      const V number(static_cast<Coord>(target)), target_best(best[target]);
      panel.for_each_overlap(box_at<Coord>(task.targets, target), [&](int i, V overlap) {
        const auto wins = Order<V>::beats(overlap, load<V>(overlaps + i));
        store(overlaps + i, Order<V>::choose(wins, overlap, load<V>(overlaps + i)));
        store(argmax + i, Order<V>::choose(wins, number, load<V>(argmax + i)));
        store(claims + i, select(overlap == target_best, number, load<V>(claims + i)));
      });
    }
    for (int i = 0; i < panel.count; ++i) {
      task.write(index * kPanel + i, overlaps[i], static_cast<int>(argmax[i]),
                 static_cast<int>(claims[i]));
    }
  });
}

}  // namespace

template <>
void MatchBoxes::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, anchors.dtype, [&]<class Coord>(Coord) { match<Coord>(*this); });
}

}  // namespace detops
