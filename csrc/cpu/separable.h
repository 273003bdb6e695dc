// Pools boxes whose weights are a row weight times a column weight, and sends gradients back
// along the same taps. See Note [Separable taps].
#pragma once

#include "cpu/separable_unplanned.h"
#include "cpu/tap_plan.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc>
void pool_planned(const Pyramid& input, const TapPlans<Acc>& plans, const Maps& output);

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
    if (are_tiny_boxes(pooled) && GradientCopies<Acc>::fit(output)) {
      return pool_unplanned_backward<Acc, Coord>(pooled, boxes, output);
    }
    pool_planned_backward(pooled, plan_taps<Acc, Coord>(output, boxes, pooled, 0), output);
  });
}

}  // namespace DETOPS_ISA
}  // namespace detops
