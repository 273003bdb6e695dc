#include "cpu/separable.h"
#include "ops/roi_align/roi_align.h"

namespace detops {
namespace {

// Calls body(plans), with weights in the type that `pooled` is summed in.
template <class Body>
void with_plans(const RoiAlignBoxes& boxes, const Pyramid& maps, const Maps& pooled, Body body) {
  with_type(Reals{}, boxes.rois.dtype, [&]<class Real>(Real) {
    with_sum_type(pooled, [&]<class L>(L) {
      body(TapPlans<L>(maps, pooled, 0,
                       [&](int64_t row) { return boxes.place<Real>(row, maps, pooled); }));
    });
  });
}

}  // namespace

template <>
void RoiAlignForward::run<kTarget>(Context&) const {
  with_plans(boxes, input, output,
             [&](const auto& plans) { pool_separable(input, plans, output); });
}

template <>
void RoiAlignBackward::run<kTarget>(Context&) const {
  with_plans(boxes, grad_input, grad_output,
             [&](const auto& plans) { spread_separable(grad_output, plans, grad_input); });
}

}  // namespace detops
