// Pools boxes whose weights are a row weight times a column weight, and spreads gradients back
// along the same taps. See Note [Separable taps].
#pragma once

#include "cpu/tap_plan.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class L>
void pool_planned(const Pyramid& input, const TapPlans<L>& plans, const Maps& output);

template <class L>
using SeparableTypes = std::conditional_t<std::is_same_v<L, double>, Types<double>,
                                          Types<float, Half, BFloat16, uint8_t>>;

// What pool_planned does when all its tensors have at least a Block of adjacent channels.
template <class L>
void pool_channels_last(const Pyramid& input, const TapPlans<L>& plans, const Maps& output);

template <class L>
void spread_planned(const Maps& pooled, const TapPlans<L>& plans, const Pyramid& output);

// Calls body(plans), with weights in the type that `pooled` is summed in.
template <class Real, class Boxes, class Body>
void with_plans(const Pyramid& maps, const Boxes& boxes, const Maps& pooled, double outside,
                Body body) {
  const auto place = [&](int64_t row) { return boxes.template place<Real>(row, maps, pooled); };
  with_type(Reals{}, summed_in(pooled.dtype),
            [&]<class L>(L) { body(TapPlans<L>(maps, pooled, static_cast<L>(outside), place)); });
}

// boxes.place<Real>(row, input, output) gives a box's Region. Bins that miss the map get `outside`.
template <class Real, class Boxes>
void pool_separable(const Pyramid& input, const Boxes& boxes, const Maps& output, double outside) {
  with_plans<Real>(input, boxes, output, outside,
                   [&](const auto& plans) { pool_planned(input, plans, output); });
}

template <class Real, class Boxes>
void spread_separable(const Maps& pooled, const Boxes& boxes, const Pyramid& output) {
  with_plans<Real>(output, boxes, pooled, 0,
                   [&](const auto& plans) { spread_planned(pooled, plans, output); });
}

}  // namespace DETOPS_ISA
}  // namespace detops
