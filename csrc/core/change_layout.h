// The task of copying maps from one dense layout to the other.
#pragma once

#include "core/maps.h"
#include "core/target.h"

namespace detops {

// This task is for the CPU only, where torch's own copy is several times slower. `from` and `to`
// have the same floating-point dtype.
struct ChangeLayout {
  Maps from, to;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
