// The taps of every box, prepared once for all channels. See Note [Separable taps].
#pragma once

#include <span>
#include <vector>

#include "core/policies.h"
#include "cpu/arena.h"
#include "cpu/parallel.h"
#include "cpu/schedule.h"

namespace detops {
inline namespace DETOPS_ISA {

// The dtypes of maps whose sums are in Acc.
template <class Acc>
using SeparableTypes = std::conditional_t<std::is_same_v<Acc, double>, Types<double>,
                                          Types<float, Half, BFloat16, uint8_t>>;

// With the usual two samples per bin, a bin touches at most this many pixels along an axis.
inline constexpr int kUsualTaps = 4;

template <class Acc>
struct Tap {
  int index;
  Acc weight;
};

// A row of bins is pooled in two steps. Its rows of the map are blended into a line with one slot
// per column in use; then each bin blends a few slots of the line.
template <class Acc>
struct TapPlan {
  static constexpr int kZeroSlot = 0;  // pads bins to one depth, so their loop never mispredicts
  static constexpr int kFillSlot = 1;  // for bins that have no tap
  static constexpr int kFirstColumnSlot = 2;

  std::span<const int> row_starts;      // of each row of bins in `row_taps`, and one past the last
  std::span<const Tap<Acc>> row_taps;   // index: a row of the map
  std::span<const int> columns;         // of the map, by slot
  std::span<const Tap<Acc>> slot_taps;  // index: a slot; `depth` of them per bin
  int depth = 0;
  bool columns_adjoin = true;
  bool long_sums = false;  // see Note [Long sums]
  Acc fill = 0;

  int slots() const { return kFirstColumnSlot + static_cast<int>(columns.size()); }

  std::span<const Tap<Acc>> taps_of_row(int bin) const {
    if (columns.empty()) return {};
    return {row_taps.data() + row_starts[bin], row_taps.data() + row_starts[bin + 1]};
  }

  // Calls visit(column of the map, weight).
  template <class Visit>
  DETOPS_INLINE void for_each_column_tap(int bin, Visit visit) const {
    const Tap<Acc>* taps = slot_taps.data() + int64_t{bin} * depth;
    for (int i = 0; i < depth && taps[i].index >= kFirstColumnSlot; ++i) {
      visit(columns[taps[i].index - kFirstColumnSlot], taps[i].weight);
    }
  }
};

// The taps of one axis of one box, bin after bin.
template <class Acc>
struct AxisTaps {
  std::vector<int> starts;  // of each bin in `taps`, and one past the last
  std::vector<Tap<Acc>> taps;

  // Returns the span of the pixels that were tapped.
  template <SeparableAxis Axis>
  Span collect(const Axis& axis, int bins, int size) {
    starts.assign(1, 0);
    taps.clear();
    Span tapped{size, 0};
    for (int bin = 0; bin < bins; ++bin) {
      axis.for_each_tap(bin, {0, size}, [&](int pixel, auto weight) {
        taps.push_back({pixel, static_cast<Acc>(weight)});
        tapped = {min_of(tapped.begin, pixel), max_of(tapped.end, pixel + 1)};
      });
      starts.push_back(static_cast<int>(taps.size()));
    }
    return tapped;
  }

  int bins() const { return static_cast<int>(starts.size()) - 1; }

  std::span<const Tap<Acc>> of_bin(int bin) const {
    return {taps.data() + starts[bin], taps.data() + starts[bin + 1]};
  }

  // The most taps in any bin.
  int depth() const {
    int most = 0;
    for (int bin = 0; bin < bins(); ++bin) most = max_of(most, starts[bin + 1] - starts[bin]);
    return most;
  }
};

// Builds each plan in reusable lists, and copies them to the arena once their sizes are known.
template <class Acc>
class TapPlanner {
 public:
  template <SeparableAxis Axis>
  void plan(const Region<Axis>& region, const Maps& maps, const Maps& pooled, Acc outside,
            Arena& arena, TapPlan<Acc>& plan, Footprint& footprint) {
    footprint.cycles = static_cast<double>(pooled.area());
    plan.fill = region.pooled() ? outside : region.fill_value();
    if (!region.pooled()) return;

    const Span rows = axis_.collect(region.y, pooled.height, maps.height);
    if (rows.empty()) return;
    plan.row_starts = arena.keep(axis_.starts);
    plan.row_taps = arena.keep(axis_.taps);
    const int row_depth = axis_.depth();

    const Span columns = axis_.collect(region.x, pooled.width, maps.width);
    if (columns.empty()) return;
    assign_slots(plan);
    plan.long_sums = max_of(row_depth, plan.depth) > kLongSum;
    plan.columns = arena.keep(columns_);
    plan.slot_taps = arena.keep(slot_taps_);
    footprint = {
        region.level, region.image, rows, columns,
        1.0 * plan.row_taps.size() * plan.columns.size() + 1.0 * pooled.area() * (plan.depth + 1)};
  }

 private:
  void assign_slots(TapPlan<Acc>& plan) {
    const int bins = axis_.bins();
    plan.depth = axis_.depth();
    slot_taps_.assign(int64_t{bins} * plan.depth, {plan.kZeroSlot, 0});
    columns_.clear();
    for (int bin = 0; bin < bins; ++bin) {
      Tap<Acc>* slot_tap = &slot_taps_[int64_t{bin} * plan.depth];
      *slot_tap = {plan.kFillSlot, 1};
      for (const Tap<Acc>& tap : axis_.of_bin(bin)) {
        *slot_tap++ = {plan.kFirstColumnSlot + slot_of(tap.index, plan), tap.weight};
      }
    }
  }

  // Neighbouring bins share at most their last two columns. A column listed twice is harmless.
  int slot_of(int column, TapPlan<Acc>& plan) {
    const int count = static_cast<int>(columns_.size());
    for (int i = max_of(0, count - 2); i < count; ++i) {
      if (columns_[i] == column) return i;
    }
    plan.columns_adjoin &= count == 0 || column == columns_.back() + 1;
    columns_.push_back(column);
    return count;
  }

  AxisTaps<Acc> axis_;
  std::vector<int> columns_;
  std::vector<Tap<Acc>> slot_taps_;
};

template <class Acc>
struct TapPlans {
  std::vector<TapPlan<Acc>> plans;
  std::vector<Footprint> footprints;
  int max_slots = 0;
  bool long_sums = false;  // in any plan

  // region_of(box) gives the box's Region. Bins that miss the map get `outside`.
  template <class MakeRegion>
  TapPlans(const Pyramid& maps, const Maps& pooled, Acc outside, MakeRegion region_of)
      : plans(pooled.batch), footprints(pooled.batch) {
    const double cycles = 150.0 * (pooled.height + pooled.width) * pooled.batch;
    const int64_t runs = threads_for(cycles);
    arenas_.resize(runs);
    parallel_jobs<TapPlanner<Acc>>(runs, cycles, [&](int64_t run, TapPlanner<Acc>& planner) {
      Arena arena;
      for (int64_t box = pooled.batch * run / runs, end = pooled.batch * (run + 1) / runs;
           box < end; ++box) {
        const auto region = region_of(box);
        planner.plan(region, maps.level[region.level], pooled, outside, arena, plans[box],
                     footprints[box]);
      }
      arenas_[run] = std::move(arena);
    });
    for (const TapPlan<Acc>& plan : plans) {
      max_slots = max_of(max_slots, plan.slots());
      long_sums |= plan.long_sums;
    }
  }

 private:
  std::vector<Arena> arenas_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
