// Pools boxes whose weights are a row weight times a column weight, and sends gradients back
// along the same taps. See Note [Separable taps].
#pragma once

#include <algorithm>

#include "cpu/tap_plan.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc>
void pool_planned(const Pyramid& input, const TapPlans<Acc>& plans, const Maps& output);

template <class Acc>
using SeparableTypes = std::conditional_t<std::is_same_v<Acc, double>, Types<double>,
                                          Types<float, Half, BFloat16, uint8_t>>;

// What pool_planned does when all its tensors have at least a Block of adjacent channels.
template <class Acc>
void pool_channels_last(const Pyramid& input, const TapPlans<Acc>& plans, const Maps& output);

template <class Acc>
void pool_planned_backward(const Maps& pooled, const TapPlans<Acc>& plans, const Pyramid& output);

template <class Acc, class Coord, SeparableBoxes Boxes>
TapPlans<Acc> plan_taps(const Pyramid& maps, const Boxes& boxes, const Maps& pooled, Acc outside) {
  return {maps, pooled, outside,
          [&](int64_t row) { return boxes.template region_of<Coord>(row, maps, pooled); }};
}

template <class Acc>
struct BoxTaps {
  AxisTaps<Acc> rows, columns;
};

// Pools one box, straight from its taps. Bins without any get `fill`.
template <class Acc>
void pool_taps(const Maps& maps, int64_t image, const BoxTaps<Acc>& taps, Acc fill,
               const Maps& output, int64_t box);

// See Note [Long sums].
inline bool may_have_long_sums(const Pyramid& input) {
  return std::any_of(input.level, input.level + input.levels,
                     [](const Maps& maps) { return max_of(maps.height, maps.width) > kLongSum; });
}

template <class Acc, class Coord, SeparableBoxes Boxes>
void pool_unplanned(const Pyramid& input, const Boxes& boxes, const Maps& output, Acc outside) {
  host.mark("detops route: unplanned");
  parallel_for<BoxTaps<Acc>>(output.batch, 300, [&](int64_t box, BoxTaps<Acc>& taps) {
    const auto region = boxes.template region_of<Coord>(box, input, output);
    const Maps& maps = input.level[region.level];
    taps.rows.collect(region.y, region.pooled() ? output.height : 0, maps.height);
    taps.columns.collect(region.x, region.pooled() ? output.width : 0, maps.width);
    pool_taps(maps, region.image, taps, region.pooled() ? outside : Acc(region.fill_value()),
              output, box);
  });
}

// Bins that miss the map get `outside`.
template <class Coord, SeparableBoxes Boxes>
void pool_separable(const Pyramid& input, const Boxes& boxes, const Maps& output, double outside) {
  with_type(ComputeTypes{}, acc_dtype(output.dtype), [&]<class Acc>(Acc) {
    if (are_tiny_boxes(output) && !may_have_long_sums(input)) {
      return pool_unplanned<Acc, Coord>(input, boxes, output, outside);
    }
    pool_planned(input, plan_taps<Acc, Coord>(input, boxes, output, outside), output);
  });
}

template <class Coord, SeparableBoxes Boxes>
void separable_backward(const Maps& pooled, const Boxes& boxes, const Pyramid& output) {
  with_type(ComputeTypes{}, acc_dtype(pooled.dtype), [&]<class Acc>(Acc) {
    pool_planned_backward(pooled, plan_taps<Acc, Coord>(output, boxes, pooled, 0), output);
  });
}

}  // namespace DETOPS_ISA
}  // namespace detops
