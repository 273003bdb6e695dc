// The sum of a loss. Unlike torch's sum, it gives the same bits for any number of threads.
#pragma once

#include "core/target.h"

namespace detops {

// Adds in float64.
struct Sum {
  Array values;  // float32 or float64
  int64_t count;
  double divisor;
  Array total;  // one float32 or float64

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
