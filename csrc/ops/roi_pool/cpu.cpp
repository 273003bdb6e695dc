#include "cpu/maximum.h"
#include "ops/roi_pool/roi_pool.h"

namespace detops {

template <>
void RoiPool::run<kTarget>(Context&) const {
  with_max_rule(*this, [&]<class L, class Stored, class Planes>(L, Stored, Planes, auto rule) {
    pool_maxima<L, Stored, Planes::value>(input, rule, bins, output);
  });
}

}  // namespace detops
