#include "cpu/separable.h"

#include "cpu/regions.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

// The rows that one pass over the line blends: at most kUsualTaps.
template <class Acc, int kRows>
struct RowGroup {
  static constexpr int kCount = kRows;

  int64_t row[kRows];
  Acc weight[kRows];

  template <class Image>
  DETOPS_INLINE RowGroup(const Image& image, const Tap<Acc>* taps) {
    DETOPS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      row[i] = image.row(taps[i].index);
      weight[i] = taps[i].weight;
    }
  }
};

// Calls body(Pack, slot's lanes, column) for the columns of a plan. A single channel is
// vectorised along the row instead, where memory allows.
template <class Acc, class Image, class Body>
DETOPS_INLINE void for_each_column(const TapPlan<Acc>& plan, const Image& image, Acc* line,
                                   Body body) {
  using Pack = typename Image::Pack;
  const int* columns = plan.columns.data();
  const int count = static_cast<int>(plan.columns.size());
  Acc* slots = line + plan.kFirstColumnSlot * kLanes<Pack>;
  if constexpr (Scalar<Pack>) {
    if (plan.columns_adjoin && image.pixel_stride == 1) {
      const int first = columns[0];
      return vectorize<Acc>(count, [&](auto pack, int i) { body(pack, slots + i, first + i); });
    }
  }
  for (int i = 0; i < count; ++i) body(Pack(), slots + int64_t{i} * kLanes<Pack>, columns[i]);
}

template <class Acc, class Image>
DETOPS_INLINE void blend_rows(const TapPlan<Acc>& plan, std::span<const Tap<Acc>> taps,
                              const Image image, Acc* line) {
  for (int first = 0; first < std::ssize(taps); first += kUsualTaps) {
    const int count = min_of(kUsualTaps, static_cast<int>(taps.size()) - first);
    with_constant<kUsualTaps>(count, [&](auto rows) {
      const RowGroup<Acc, rows()> group(image, &taps[first]);
      for_each_column(plan, image, line, [&]<class Pack>(Pack, Acc* slot, int x) {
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

template <class Pack, class Acc>
void blend_slots(const TapPlan<Acc>& plan, const Acc* line, int bins, Acc* out) {
  with_small_constant<kUsualTaps>(plan.depth, [&](auto depth) {
    const Tap<Acc>* taps = plan.slot_taps.data();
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

template <class Acc, class Image>
DETOPS_OUTLINE void pool_long_bins(const TapPlan<Acc>& plan, const Image& image, const Maps& output,
                                   Acc* tile) {
  using Pack = typename Image::Pack;
  for (int i = 0; i < output.height; ++i) {
    for (int j = 0; j < output.width; ++j, tile += kLanes<Pack>) {
      // Bins that miss the map are 0 here: only crops have another fill, and they have two taps.
      store_long_sum(tile, image, [&](auto visit) {
        for (const Tap<Acc>& row : plan.taps_of_row(i)) {
          plan.for_each_column_tap(
              j, [&](int x, double weight) { visit(row.index, x, row.weight * weight); });
        }
      });
    }
  }
}

template <class Acc, class Image>
void pool_box(const TapPlan<Acc>& plan, const Image& image, const Maps& output, Acc* tile,
              Acc* line) {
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

template <class Pack, class Acc>
void blend_slots_backward(const TapPlan<Acc>& plan, const Gradients<Pack> gradients, int bin_row,
                          int bins, Acc* line) {
  std::fill_n(line, int64_t{plan.slots()} * kLanes<Pack>, Acc(0));
  with_small_constant<kUsualTaps>(plan.depth, [&](auto depth) {
    const Tap<Acc>* taps = plan.slot_taps.data();
    for (int bin = 0; bin < bins; ++bin, taps += depth) {
      const Pack gradient = gradients.read(int64_t{bin_row} * bins + bin);
      for (int i = 0; i < depth; ++i) {
        add_scaled(line + int64_t{taps[i].index} * kLanes<Pack>, taps[i].weight, gradient);
      }
    }
  });
}

template <class Acc, class Image>
DETOPS_INLINE void blend_rows_backward(const TapPlan<Acc>& plan, std::span<const Tap<Acc>> taps,
                                       Acc* line, const Image image) {
  for (int first = 0; first < std::ssize(taps); first += kUsualTaps) {
    const int count = min_of(kUsualTaps, static_cast<int>(taps.size()) - first);
    with_constant<kUsualTaps>(count, [&](auto rows) {
      const RowGroup<Acc, rows()> group(image, &taps[first]);
      for_each_column(plan, image, line, [&]<class Pack>(Pack, Acc* slot, int x) {
        const Pack gradient = load<Pack>(slot);
        DETOPS_UNROLL
        for (int i = 0; i < group.kCount; ++i) {
          add_scaled(image.at(group.row[i], x), group.weight[i], gradient);
        }
      });
    });
  }
}

template <class Acc, class Pack>
void pool_box_backward(const TapPlan<Acc>& plan, const Gradients<Pack>& gradients,
                       const Maps& pooled, const Pixels<Acc, Pack>& image, Span rows, Acc* line) {
  for (int bin = 0; bin < pooled.height; ++bin) {
    auto taps = plan.taps_of_row(bin);
    while (!taps.empty() && taps.front().index < rows.begin) taps = taps.subspan(1);
    while (!taps.empty() && taps.back().index >= rows.end) taps = taps.first(taps.size() - 1);
    if (taps.empty()) continue;
    blend_slots_backward(plan, gradients, bin, pooled.width, line);
    blend_rows_backward(plan, taps, line, image);
  }
}

}  // namespace

template <class Acc>
void pool_planned(const Pyramid& input, const TapPlans<Acc>& plans, const Maps& output) {
  const auto adjacent = [](const Maps& maps) { return maps.channel_stride == 1; };
  if (output.channels >= kLanes<Block<Acc>> && !plans.long_sums && adjacent(output) &&
      std::all_of(input.level, input.level + input.levels, adjacent)) {
    return pool_channels_last(input, plans, output);
  }
  pool_regions<Acc, SeparableTypes<Acc>, Routes{Route::kNarrow, 1}>(
      input, plans.footprints, output, plans.max_slots,
      [&](int64_t box, const auto& image, Acc* tile, Acc* line) {
        pool_box(plans.plans[box], image, output, tile, line);
      });
}

template <class Acc>
void pool_planned_backward(const Maps& pooled, const TapPlans<Acc>& plans, const Pyramid& output) {
  pool_regions_backward<Acc>(
      pooled, plans.footprints, output, plans.max_slots,
      [&](int64_t box, const auto& gradients, const auto& image, Span rows, Acc* line) {
        pool_box_backward(plans.plans[box], gradients, pooled, image, rows, line);
      });
}

template void pool_planned(const Pyramid&, const TapPlans<float>&, const Maps&);
template void pool_planned(const Pyramid&, const TapPlans<double>&, const Maps&);
template void pool_planned_backward(const Maps&, const TapPlans<float>&, const Pyramid&);
template void pool_planned_backward(const Maps&, const TapPlans<double>&, const Pyramid&);

}  // namespace DETOPS_ISA
}  // namespace detops
