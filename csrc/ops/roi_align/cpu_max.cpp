#include "cpu/maximum.h"
#include "ops/roi_align/max_rule.h"

namespace detops {

template <>
void RoiAlignMaximum::run<kTarget>(Context&) const {
  with_max_rule(*this, [&]<class Acc, class Stored, class Planes>(Acc, Stored, Planes, auto rule) {
    pool_maxima<Acc, Stored, Planes::value>(input.level[0], rule, bins, output);
  });
}

}  // namespace detops
