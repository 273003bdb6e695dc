// The unit of work of max pooling without indices.
#pragma once

#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/max_pool/max_pool.h"

namespace detops {
inline namespace DETOPS_ISA {

// One pass in the order of memory, which also lets the hardware fetch ahead.
template <class Acc>
bool has_nan(const Acc* values, int64_t count) {
  if constexpr (std::is_integral_v<Acc>) {
    return false;
  } else {
    // Only NaN makes a sum of magnitudes NaN.
    Block<Acc> sums(0);
    int64_t i = 0;
    for (; i + kLanes<Block<Acc>> <= count; i += kLanes<Block<Acc>>) {
      const auto next = load<Block<Acc>>(values + i);
      sums = Block<Acc>::generate([&](int k) { return sums.part[k] + next.part[k].abs(); });
    }
    bool found = false;
    for (const Vec<Acc>& sum : sums.part) found |= true_lanes(sum.is_nan()) != 0;
    for (; i < count; ++i) found |= values[i] != values[i];
    return found;
  }
}

// Some rows of the output, in one slice of one image. A pixel is `lanes` adjacent channels.
struct Patch {
  int64_t image, channel;
  int lanes;
  int64_t z, y, rows;

  // Whole rows of `volume` in the patch's image and channels.
  Strip strip(const Volume& volume, int64_t slice, int64_t top, int64_t count) const {
    return {volume.from({image, channel, slice, top, 0}),
            count * volume.size[2],
            volume.pixel_stride,
            lanes,
            volume.channel_stride,
            count * volume.size[2] * volume.pixel_stride};
  }
};

template <class Acc>
bool is_packed(const Strip& strip) {
  return strip.first.dtype == kDType<Acc> && strip.pixel_stride == strip.channels;
}

// The strip's values without gaps: in place, or else in `buffer`.
template <class Acc>
const Acc* packed(const Strip& strip, Buffer<Acc>& buffer) {
  if (is_packed<Acc>(strip)) return strip.first.as<Acc>();
  interleave(strip, buffer.reserve(strip.pixels * strip.channels), strip.channels);
  return buffer.data();
}

}  // namespace DETOPS_ISA
}  // namespace detops
