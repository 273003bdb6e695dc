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

// Calls body(Acc, Coord).
template <class Body>
void with_sum_and_box_types(const Maps& pooled, DType coord, Body body) {
  with_type(ComputeTypes{}, acc_dtype(pooled.dtype), [&](auto sum) {
    with_type(ComputeTypes{}, coord, [&](auto corner) { body(sum, corner); });
  });
}

// `coord` is the dtype of the boxes. Bins that miss the map get `outside`.
template <SeparableBoxes Boxes>
void pool_separable(const Pyramid& input, const Boxes& boxes, DType coord, const Maps& output,
                    double outside) {
  with_sum_and_box_types(output, coord, [&]<class Acc, class Coord>(Acc, Coord) {
    if (!may_have_long_sums(input) && go_unplanned<Acc, Coord>(input, boxes, output)) {
      return pool_unplanned<Acc, Coord>(input, boxes, output, outside);
    }
    pool_planned(input, plan_taps<Acc, Coord>(input, boxes, output, outside), output);
  });
}

template <SeparableBoxes Boxes>
void separable_backward(const Maps& pooled, const Boxes& boxes, DType coord,
                        const Pyramid& output) {
  with_sum_and_box_types(pooled, coord, [&]<class Acc, class Coord>(Acc, Coord) {
    if (GradientCopies<Acc>::fit(output) && go_unplanned<Acc, Coord>(output, boxes, pooled)) {
      return pool_unplanned_backward<Acc, Coord>(pooled, boxes, output);
    }
    pool_planned_backward(pooled, plan_taps<Acc, Coord>(output, boxes, pooled, 0), output);
  });
}

}  // namespace DETOPS_ISA
}  // namespace detops
