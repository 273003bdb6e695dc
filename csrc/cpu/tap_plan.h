// The taps of every box, prepared once for all channels. See Note [Separable taps].
#pragma once

#include <vector>

#include "core/region.h"
#include "cpu/runtime.h"
#include "cpu/schedule.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class L>
struct Tap {
  int index;
  L weight;
};

// A row of bins is pooled in two steps. Its rows of the map are blended into a line with one slot
// per column in use; then each bin blends a few slots of the line.
template <class L>
struct TapPlan {
  static constexpr int kZeroSlot = 0;  // pads bins to one depth, so their loop never mispredicts
  static constexpr int kFillSlot = 1;  // for bins that have no tap
  static constexpr int kFirstColumnSlot = 2;

  std::vector<int> row_starts;    // of each row of bins in `row_taps`, and one past the last
  std::vector<Tap<L>> row_taps;   // index: a row of the map
  std::vector<int> columns;       // of the map, by slot
  std::vector<Tap<L>> slot_taps;  // index: a slot; `depth` of them per bin
  int depth = 0;
  bool columns_adjoin = true;
  L fill = 0;

  int slots() const { return kFirstColumnSlot + static_cast<int>(columns.size()); }

  std::span<const Tap<L>> taps_of_row(int bin) const {
    if (columns.empty()) return {};
    return {row_taps.data() + row_starts[bin], row_taps.data() + row_starts[bin + 1]};
  }

  // Calls visit(column of the map, weight).
  template <class Visit>
  DETOPS_INLINE void for_each_column_tap(int bin, Visit visit) const {
    const Tap<L>* taps = slot_taps.data() + int64_t{bin} * depth;
    for (int i = 0; i < depth && taps[i].index >= kFirstColumnSlot; ++i) {
      visit(columns[taps[i].index - kFirstColumnSlot], taps[i].weight);
    }
  }
};

// Builds plans in buffers that it reuses, so that each plan is allocated once, at its final size.
template <class L>
class TapPlanner {
 public:
  template <class Axis>
  void plan(const Region<Axis>& region, const Maps& maps, const Maps& pooled, L outside,
            TapPlan<L>& plan, Footprint& footprint) {
    footprint.cycles = static_cast<double>(pooled.area());
    plan.fill = region.pooled() ? outside : region.blank();
    if (!region.pooled()) return;

    const Span rows = collect(region.y, pooled.height, maps.height);
    if (rows.empty()) return;
    plan.row_starts = starts_;
    plan.row_taps = taps_;

    const Span columns = collect(region.x, pooled.width, maps.width);
    if (columns.empty()) return;
    assign_slots(plan);
    footprint = {
        region.level, region.image, rows, columns,
        1.0 * plan.row_taps.size() * plan.columns.size() + 1.0 * pooled.area() * (plan.depth + 1)};
  }

 private:
  // Returns the span of the pixels that were tapped.
  template <class Axis>
  Span collect(const Axis& axis, int bins, int size) {
    starts_.assign(1, 0);
    taps_.clear();
    Span tapped{size, 0};
    for (int bin = 0; bin < bins; ++bin) {
      axis.for_each_tap(bin, {0, size}, [&](int pixel, auto weight) {
        taps_.push_back({pixel, static_cast<L>(weight)});
        tapped = {lesser(tapped.begin, pixel), greater(tapped.end, pixel + 1)};
      });
      starts_.push_back(static_cast<int>(taps_.size()));
    }
    return tapped;
  }

  void assign_slots(TapPlan<L>& plan) {
    const int bins = static_cast<int>(starts_.size()) - 1;
    for (int bin = 0; bin < bins; ++bin) {
      plan.depth = greater(plan.depth, starts_[bin + 1] - starts_[bin]);
    }
    plan.slot_taps.assign(int64_t{bins} * plan.depth, {plan.kZeroSlot, 0});
    columns_.clear();
    for (int bin = 0; bin < bins; ++bin) {
      Tap<L>* slot_tap = &plan.slot_taps[int64_t{bin} * plan.depth];
      *slot_tap = {plan.kFillSlot, 1};
      for (int i = starts_[bin]; i < starts_[bin + 1]; ++i) {
        *slot_tap++ = {plan.kFirstColumnSlot + place(taps_[i].index, plan), taps_[i].weight};
      }
    }
    plan.columns = columns_;
  }

  // Neighbouring bins share at most their last two columns. A column listed twice is harmless.
  int place(int column, TapPlan<L>& plan) {
    const int count = static_cast<int>(columns_.size());
    for (int i = greater(0, count - 2); i < count; ++i) {
      if (columns_[i] == column) return i;
    }
    plan.columns_adjoin &= count == 0 || column == columns_.back() + 1;
    columns_.push_back(column);
    return count;
  }

  std::vector<int> starts_, columns_;
  std::vector<Tap<L>> taps_;
};

template <class L>
struct TapPlans {
  std::vector<TapPlan<L>> plans;
  std::vector<Footprint> footprints;
  int most_slots = 0;

  // place(box) gives the box's Region. Bins that miss the map get `outside`.
  template <class Place>
  TapPlans(const Pyramid& maps, const Maps& pooled, L outside, Place place)
      : plans(pooled.batch), footprints(pooled.batch) {
    const double cycles_per_box = 150.0 * (pooled.height + pooled.width);
    parallel_for<TapPlanner<L>>(pooled.batch, cycles_per_box, [&](int64_t box, auto& planner) {
      const auto region = place(box);
      planner.plan(region, maps.level[region.level], pooled, outside, plans[box], footprints[box]);
    });
    for (const TapPlan<L>& plan : plans) most_slots = greater(most_slots, plan.slots());
  }
};

}  // namespace DETOPS_ISA
}  // namespace detops
