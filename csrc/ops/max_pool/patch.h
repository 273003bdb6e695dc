// The unit of work of max pooling without indices.
#pragma once

#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/parallel.h"
#include "ops/max_pool/max_pool.h"

namespace detops {
inline namespace DETOPS_ISA {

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
