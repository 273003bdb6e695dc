#include "ops/conv2d/routes.h"

namespace detops {

template <>
void Conv2d::run<kTarget>(Context&) const {
  host.mark(winograd ? "detops route: Winograd" : "detops route: direct");
  winograd ? convolve_by_winograd(*this) : convolve_directly(*this);
}

}  // namespace detops
