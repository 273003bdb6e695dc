#include "cuda/maximum.cuh"
#include "ops/roi_align/max_rule.h"

namespace detops {

template <>
void RoiAlignMaximum::run<Target::kCuda>(Context& context) const {
  with_max_rule(*this, [&]<class L, class Stored, class Planes>(L, Stored, Planes, auto rule) {
    cuda::pool_maxima<L, Stored, Planes::value>(input.level[0], rule, bins, output, context);
  });
}

}  // namespace detops
