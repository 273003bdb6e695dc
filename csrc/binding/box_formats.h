// torchvision's box formats, and their conversion to those of the kernels.
#pragma once

#include "binding/checks.h"

namespace detops {

struct BoxConversion {
  int64_t width;
  // Gives xyxy, or for a rotated format cxcywhr.
  at::Tensor (*convert)(const at::Tensor&);

  bool rotated() const { return width > 4; }
};

BoxConversion conversion_from(const Checks& check, std::string_view fmt);

}  // namespace detops
