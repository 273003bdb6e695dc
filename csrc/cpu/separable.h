// Pools boxes whose weights are a row weight times a column weight, and spreads gradients back
// along the same taps. See Note [Separable taps].
#pragma once

#include "cpu/tap_plan.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class L>
void pool_separable(const Pyramid& input, const TapPlans<L>& plans, const Maps& output);

template <class L>
void spread_separable(const Maps& pooled, const TapPlans<L>& plans, const Pyramid& output);

// Calls body(L) with the type in which the elements of `maps` are summed.
template <class Body>
void with_sum_type(const Maps& maps, Body body) {
  maps.dtype == kDType<double> ? body(double{}) : body(float{});
}

}  // namespace DETOPS_ISA
}  // namespace detops
