#include "cuda/maximum.cuh"
#include "ops/roi_align/max_rule.h"

namespace detops {

template <>
void RoiAlignMaximum::run<Target::kCuda>(Context& context) const {
  with_max_rule(*this, [&]<class Acc, class Stored, class Planes>(Acc, Stored, Planes, auto rule) {
    cuda::pool_maxima<Acc, Stored, Planes::value>(input.level[0], rule, bins, output, context);
  });
}

}  // namespace detops
