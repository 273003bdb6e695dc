// The `reduction` argument of the losses.
#pragma once

#include "binding/checks.h"

namespace detops {

enum class LossReduction { kNone, kMean, kSum };

LossReduction reduction_named(const Checks& check, std::string_view reduction);

// The sum of contiguous `values`, divided by `divisor`, as a scalar of `type`.
at::Tensor sum_over(const at::Tensor& values, double divisor, at::ScalarType type);

}  // namespace detops
