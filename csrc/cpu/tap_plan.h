// The taps of every box, prepared once for all channels. See Note [Separable taps].
#pragma once

#include <span>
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

  std::span<const int> row_starts;    // of each row of bins in `row_taps`, and one past the last
  std::span<const Tap<L>> row_taps;   // index: a row of the map
  std::span<const int> columns;       // of the map, by slot
  std::span<const Tap<L>> slot_taps;  // index: a slot; `depth` of them per bin
  int depth = 0;
  bool columns_adjoin = true;
  bool long_sums = false;  // see Note [Long sums]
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

// Holds many short lists in a few allocations.
class Arena {
 public:
  template <class T>
  std::span<const T> keep(const std::vector<T>& list) {
    const size_t bytes = ceil_div(list.size() * sizeof(T), alignof(double)) * alignof(double);
    if (bytes > room_.size()) {
      const size_t size = greater(bytes, kLeastBlock);
      room_ = {blocks_.emplace_back(size).data(), size};
    }
    T* kept = reinterpret_cast<T*>(room_.data());
    room_ = room_.subspan(bytes);
    return {kept, std::uninitialized_copy(list.begin(), list.end(), kept)};
  }

 private:
  static constexpr size_t kLeastBlock = 8 << 10;

  std::vector<Buffer<std::byte>> blocks_;
  std::span<std::byte> room_;
};

// Builds each plan in lists that it reuses, until their final sizes are known.
template <class L>
class TapPlanner {
 public:
  template <class Axis>
  void plan(const Region<Axis>& region, const Maps& maps, const Maps& pooled, L outside,
            Arena& arena, TapPlan<L>& plan, Footprint& footprint) {
    footprint.cycles = static_cast<double>(pooled.area());
    plan.fill = region.pooled() ? outside : region.blank();
    if (!region.pooled()) return;

    const Span rows = collect(region.y, pooled.height, maps.height);
    if (rows.empty()) return;
    plan.row_starts = arena.keep(starts_);
    plan.row_taps = arena.keep(taps_);
    const int row_depth = most_taps();

    const Span columns = collect(region.x, pooled.width, maps.width);
    if (columns.empty()) return;
    assign_slots(plan);
    plan.long_sums = greater(row_depth, plan.depth) > kLongSum;
    plan.columns = arena.keep(columns_);
    plan.slot_taps = arena.keep(slot_taps_);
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

  // Of any bin that was just collected.
  int most_taps() const {
    int most = 0;
    for (size_t i = 1; i < starts_.size(); ++i) most = greater(most, starts_[i] - starts_[i - 1]);
    return most;
  }

  void assign_slots(TapPlan<L>& plan) {
    const int bins = static_cast<int>(starts_.size()) - 1;
    plan.depth = most_taps();
    slot_taps_.assign(int64_t{bins} * plan.depth, {plan.kZeroSlot, 0});
    columns_.clear();
    for (int bin = 0; bin < bins; ++bin) {
      Tap<L>* slot_tap = &slot_taps_[int64_t{bin} * plan.depth];
      *slot_tap = {plan.kFillSlot, 1};
      for (int i = starts_[bin]; i < starts_[bin + 1]; ++i) {
        *slot_tap++ = {plan.kFirstColumnSlot + place(taps_[i].index, plan), taps_[i].weight};
      }
    }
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
  std::vector<Tap<L>> taps_, slot_taps_;
};

template <class L>
struct TapPlans {
  std::vector<TapPlan<L>> plans;
  std::vector<Footprint> footprints;
  int most_slots = 0;
  bool long_sums = false;  // in any plan

  // place(box) gives the box's Region. Bins that miss the map get `outside`.
  template <class Place>
  TapPlans(const Pyramid& maps, const Maps& pooled, L outside, Place place)
      : plans(pooled.batch), footprints(pooled.batch) {
    const double cycles = 150.0 * (pooled.height + pooled.width) * pooled.batch;
    const int64_t runs = threads_for(cycles);
    arenas_.resize(runs);
    parallel_jobs<TapPlanner<L>>(runs, cycles, [&](int64_t run, TapPlanner<L>& planner) {
      Arena arena;
      for (int64_t box = pooled.batch * run / runs, end = pooled.batch * (run + 1) / runs;
           box < end; ++box) {
        const auto region = place(box);
        planner.plan(region, maps.level[region.level], pooled, outside, arena, plans[box],
                     footprints[box]);
      }
      arenas_[run] = std::move(arena);
    });
    for (const TapPlan<L>& plan : plans) {
      most_slots = greater(most_slots, plan.slots());
      long_sums |= plan.long_sums;
    }
  }

 private:
  std::vector<Arena> arenas_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
