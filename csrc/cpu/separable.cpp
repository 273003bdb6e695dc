#include "cpu/separable.h"

#include "cpu/regions.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

// Rows blended in one pass over the line. Two samples per bin never touch more.
constexpr int kRowsAtOnce = 4;

template <class L, int kRows>
struct RowGroup {
  static constexpr int kCount = kRows;

  int64_t row[kRows];
  L weight[kRows];

  template <class Image>
  DETOPS_INLINE RowGroup(const Image& image, const Tap<L>* taps) {
    DETOPS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      row[i] = image.row(taps[i].index);
      weight[i] = taps[i].weight;
    }
  }
};

// Calls body(Pack, slot's lanes, column) for the columns of a plan. A single channel is
// vectorised along the row instead, where memory allows.
template <class L, class Image, class Body>
DETOPS_INLINE void for_each_column(const TapPlan<L>& plan, const Image& image, L* line, Body body) {
  using Pack = typename Image::Pack;
  const int* columns = plan.columns.data();
  const int count = static_cast<int>(plan.columns.size());
  L* slots = line + plan.kFirstColumnSlot * kLanes<Pack>;
  if constexpr (Scalar<Pack>) {
    if (plan.columns_adjoin && image.pixel_stride == 1) {
      const int first = columns[0];
      return vectorize<L>(count, [&](auto pack, int i) { body(pack, slots + i, first + i); });
    }
  }
  for (int i = 0; i < count; ++i) body(Pack(), slots + int64_t{i} * kLanes<Pack>, columns[i]);
}

template <class L, class Image>
DETOPS_INLINE void blend_rows(const TapPlan<L>& plan, std::span<const Tap<L>> taps,
                              const Image image, L* line) {
  for (int first = 0; first < std::ssize(taps); first += kRowsAtOnce) {
    const int count = lesser(kRowsAtOnce, static_cast<int>(taps.size()) - first);
    with_constant<kRowsAtOnce>(count, [&](auto rows) {
      const RowGroup<L, rows()> group(image, &taps[first]);
      for_each_column(plan, image, line, [&]<class Pack>(Pack, L* slot, int x) {
        Pack sum = first == 0 ? Pack(0) : load<Pack>(slot);
        DETOPS_UNROLL
        for (int i = 0; i < group.kCount; ++i) {
          sum = multiply_add(group.weight[i], load<Pack>(image.at(group.row[i], x)), sum);
        }
        store(slot, sum);
      });
    });
  }
}

// Calls body(depth), as a constant where it is small.
template <class Body>
DETOPS_INLINE void with_depth(int depth, Body body) {
  depth <= kRowsAtOnce ? with_constant<kRowsAtOnce>(depth, body) : body(depth);
}

template <class Pack, class L>
void blend_slots(const TapPlan<L>& plan, const L* line, int bins, L* out) {
  with_depth(plan.depth, [&](auto depth) {
    const Tap<L>* taps = plan.slot_taps.data();
    for (int bin = 0; bin < bins; ++bin, taps += depth, out += kLanes<Pack>) {
      Pack sum(0);
      for (int i = 0; i < depth; ++i) {
        const Pack slot = load<Pack>(line + int64_t{taps[i].index} * kLanes<Pack>);
        sum = multiply_add(taps[i].weight, slot, sum);
      }
      store(out, sum);
    }
  });
}

template <class L, class Image>
DETOPS_OUTLINE void pool_long_bins(const TapPlan<L>& plan, const Image& image, const Maps& output,
                                   L* tile) {
  using Pack = typename Image::Pack;
  for (int i = 0; i < output.height; ++i) {
    for (int j = 0; j < output.width; ++j, tile += kLanes<Pack>) {
      // Bins that miss the map are 0 here: only crops have another fill, and they have two taps.
      store_long_sum(tile, image, [&](auto visit) {
        for (const Tap<L>& row : plan.taps_of_row(i)) {
          plan.for_each_column_tap(
              j, [&](int x, double weight) { visit(row.index, x, row.weight * weight); });
        }
      });
    }
  }
}

template <class L, class Image>
void pool_box(const TapPlan<L>& plan, const Image& image, const Maps& output, L* tile, L* line) {
  using Pack = typename Image::Pack;
  if (plan.long_sums) [[unlikely]] {
    return pool_long_bins(plan, image, output, tile);
  }
  store(line + plan.kZeroSlot * kLanes<Pack>, Pack(0));
  store(line + plan.kFillSlot * kLanes<Pack>, Pack(plan.fill));
  const int64_t row_length = int64_t{output.width} * kLanes<Pack>;
  for (int bin = 0; bin < output.height; ++bin, tile += row_length) {
    const auto taps = plan.taps_of_row(bin);
    if (taps.empty()) {
      std::fill_n(tile, row_length, plan.fill);
    } else {
      blend_rows(plan, taps, image, line);
      blend_slots<Pack>(plan, line, output.width, tile);
    }
  }
}

template <class Pack, class L>
void spread_to_slots(const TapPlan<L>& plan, const Gradients<Pack> gradients, int bin_row, int bins,
                     L* line) {
  std::fill_n(line, int64_t{plan.slots()} * kLanes<Pack>, L(0));
  with_depth(plan.depth, [&](auto depth) {
    const Tap<L>* taps = plan.slot_taps.data();
    for (int bin = 0; bin < bins; ++bin, taps += depth) {
      const Pack gradient = gradients.read(int64_t{bin_row} * bins + bin);
      for (int i = 0; i < depth; ++i) {
        add_scaled(line + int64_t{taps[i].index} * kLanes<Pack>, taps[i].weight, gradient);
      }
    }
  });
}

template <class L, class Image>
DETOPS_INLINE void spread_to_rows(const TapPlan<L>& plan, std::span<const Tap<L>> taps, L* line,
                                  const Image image) {
  for (int first = 0; first < std::ssize(taps); first += kRowsAtOnce) {
    const int count = lesser(kRowsAtOnce, static_cast<int>(taps.size()) - first);
    with_constant<kRowsAtOnce>(count, [&](auto rows) {
      const RowGroup<L, rows()> group(image, &taps[first]);
      for_each_column(plan, image, line, [&]<class Pack>(Pack, L* slot, int x) {
        const Pack gradient = load<Pack>(slot);
        DETOPS_UNROLL
        for (int i = 0; i < group.kCount; ++i) {
          add_scaled(image.at(group.row[i], x), group.weight[i], gradient);
        }
      });
    });
  }
}

template <class L, class Pack>
void spread_box(const TapPlan<L>& plan, const Gradients<Pack>& gradients, const Maps& pooled,
                const Pixels<L, Pack>& image, Span rows, L* line) {
  for (int bin = 0; bin < pooled.height; ++bin) {
    auto taps = plan.taps_of_row(bin);
    while (!taps.empty() && taps.front().index < rows.begin) taps = taps.subspan(1);
    while (!taps.empty() && taps.back().index >= rows.end) taps = taps.first(taps.size() - 1);
    if (taps.empty()) continue;
    spread_to_slots(plan, gradients, bin, pooled.width, line);
    spread_to_rows(plan, taps, line, image);
  }
}

}  // namespace

template <class L>
void pool_planned(const Pyramid& input, const TapPlans<L>& plans, const Maps& output) {
  const auto adjacent = [](const Maps& maps) { return maps.channel_stride == 1; };
  if (output.channels >= kLanes<Block<L>> && !plans.long_sums && adjacent(output) &&
      std::all_of(input.level, input.level + input.levels, adjacent)) {
    return pool_channels_last(input, plans, output);
  }
  pool_regions<L, SeparableTypes<L>, Routes{Route::kNarrow, 1}>(
      input, plans.footprints, output, plans.most_slots,
      [&](int64_t box, const auto& image, L* tile, L* line) {
        pool_box(plans.plans[box], image, output, tile, line);
      });
}

template <class L>
void spread_planned(const Maps& pooled, const TapPlans<L>& plans, const Pyramid& output) {
  spread_regions<L>(pooled, plans.footprints, output, plans.most_slots,
                    [&](int64_t box, const auto& gradients, const auto& image, Span rows, L* line) {
                      spread_box(plans.plans[box], gradients, pooled, image, rows, line);
                    });
}

template void pool_planned(const Pyramid&, const TapPlans<float>&, const Maps&);
template void pool_planned(const Pyramid&, const TapPlans<double>&, const Maps&);
template void spread_planned(const Maps&, const TapPlans<float>&, const Pyramid&);
template void spread_planned(const Maps&, const TapPlans<double>&, const Pyramid&);

}  // namespace DETOPS_ISA
}  // namespace detops
