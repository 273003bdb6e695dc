#include "cuda/maximum.cuh"
#include "ops/roi_pool/roi_pool.h"

namespace detops {

template <>
void RoiPool::run<Target::kCuda>(Context& context) const {
  with_max_rule(*this, [&]<class Acc, class Stored, class Planes>(Acc, Stored, Planes, auto rule) {
    cuda::pool_maxima<Acc, Stored, Planes::value>(input, rule, bins, output, context);
  });
}

}  // namespace detops
