// The targets that the kernel library was built for.
#pragma once

#include <algorithm>
#include <array>

#include "core/target.h"

namespace detops {

// The build defines DETOPS_TARGETS, with the instruction sets from the oldest to the newest.
inline constexpr std::array kBuiltTargets{DETOPS_TARGETS};

constexpr bool is_built(Target target) {
  return std::ranges::count(kBuiltTargets, target) > 0;
}

}  // namespace detops
