#include "cpu/maximum.h"
#include "ops/roi_pool/roi_pool.h"

namespace detops {

template <>
void RoiPool::run<kTarget>(Context&) const {
  with_max_rule(*this, [&]<class Acc, class Stored, class Planes>(Acc, Stored, Planes, auto rule) {
    pool_maxima<Acc, Stored, Planes::value>(input, rule, bins, output);
  });
}

}  // namespace detops
