#include "cuda/maximum.cuh"
#include "ops/roi_pool/roi_pool.h"

namespace detops {

template <>
void RoiPool::run<Target::kCuda>(Context& context) const {
  with_max_rule(*this, [&]<class L, class Stored, class Planes>(L, Stored, Planes, auto rule) {
    cuda::pool_maxima<L, Stored, Planes::value>(input, rule, bins, output, context);
  });
}

}  // namespace detops
