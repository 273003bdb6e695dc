// activation(convolution * scale + bias + residual), in float32 on the CPU, with one group.
//
// There are two routes, both on the product of Note [Product]. The direct one takes any window.
// The Winograd one needs a quarter of the multiplications for 3 x 3 windows of stride 1.
#pragma once

#include "core/conv_axis.h"
#include "core/maps.h"
#include "core/target.h"

namespace detops {

enum class Activation { kNone, kRelu, kSilu };

struct Conv2d {
  // Dense, and both planar or both channels_last.
  Maps input, output;
  // [outputs, inputs, height, width]. It is dense, and channels_last only where the maps are. With
  // channels_last maps, the weights of a 1 x 1 window may also have any strides.
  Maps weight;
  bool channels_last;
  ConvAxis y, x;  // the padding may be negative, and the output's size says where windows end
  const float *scale, *bias;  // one for each output channel, or null
  const float* residual;      // laid out like the output, or null
  Activation activation;
  bool winograd;

  DETOPS_INLINE int taps() const { return y.kernel * x.kernel; }
  DETOPS_INLINE int64_t depth() const { return input.channels * taps(); }

  // Whether each window is just the pixel of the same place.
  DETOPS_INLINE bool is_pointwise() const {
    return taps() == 1 && y.stride == 1 && x.stride == 1 && y.padding == 0 && x.padding == 0 &&
           input.height == output.height && input.width == output.width;
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// The gradient of a convolution's weights. `of.output` holds the gradient of the output, and the
// result goes to `of.weight`, which has the layout of the maps.
struct Conv2dWeightGradient {
  Conv2d of;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// The sum of each channel of dense maps.
struct Conv2dBiasGradient {
  Maps grad;
  bool channels_last;
  float* sums;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// Makes weights of any strides, negative ones too, dense. If `to` has its input channels innermost,
// `from` must have its output channels innermost.
struct GatherWeights {
  Maps from, to;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
