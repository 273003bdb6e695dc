// One axis of a convolution's window.
#pragma once

#include "core/macros.h"

namespace detops {

struct ConvAxis {
  int kernel, stride, padding, dilation;

  // The input pixel that a tap of an output pixel reads. It may lie in the padding.
  DETOPS_INLINE int position(int output, int tap) const {
    return output * stride - padding + tap * dilation;
  }
};

}  // namespace detops
