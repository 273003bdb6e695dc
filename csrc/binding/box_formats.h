// The names of box formats and metrics, and boxes as kernels take them.
#pragma once

#include "binding/checks.h"
#include "core/box_format.h"
#include "core/overlap.h"

namespace detops {

// torchvision's six, and "xyzxyz".
BoxFormat format_named(const Checks& check, std::string_view fmt);

// Any metric that the format has.
Metric metric_named(const Checks& check, std::string_view metric, BoxFormat format);

// Contiguous, and in `type` unless the format needs float64.
at::Tensor as_boxes(const at::Tensor& boxes, BoxFormat format, at::ScalarType type);

}  // namespace detops
