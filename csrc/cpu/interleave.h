// Moves pixels between a tensor of any layout and dtype, and packs with their channels innermost.
#pragma once

#include "core/maps.h"
#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

// A run of evenly spaced pixels, in a few neighbouring channels.
struct Strip {
  Array first;
  int64_t pixels, pixel_stride;
  int channels;
  int64_t channel_stride;
  int64_t next;          // elements from here to the strip that will be wanted next, to prefetch
  bool streams = false;  // whether stores may go past the caches

  // The strip may occur `count` times: `stride` elements apart in the tensor, and `packs` packs
  // apart in the buffer.
  struct Repeats {
    int64_t count = 1, stride = 0, packs = 0;
  } repeats{};

  static Strip of_row(const Maps& maps, int64_t image, int64_t channel, int channels, int y,
                      Span columns) {
    return {Array{maps.data, maps.dtype}.from(maps.offset(image, channel, y, columns.begin)),
            columns.size(),
            maps.pixel_stride,
            channels,
            maps.channel_stride,
            maps.row_stride};
  }

  // Adjacent elements, as the pixels of one channel.
  static Strip flat(Array first, int64_t count) { return {first, count, 1, 1, 1, 0}; }

  // The rows of `maps` must follow each other without a gap.
  static Strip of_image(const Maps& maps, int64_t image, int64_t channel, int channels,
                        int64_t next_image) {
    Strip strip = of_row(maps, image, channel, channels, 0, {0, maps.width});
    strip.pixels = maps.area();
    strip.pixel_stride = maps.dense_pixel_stride();
    strip.next = (next_image - image) * maps.image_stride;
    return strip;
  }
};

// An output this large would push the input out of the caches, so its stores bypass them.
inline bool worth_streaming(const Maps& output) {
  return output.numel() * output.dtype.bytes >= 16 << 20;
}

// packs[pixel * lanes + channel] = strip(pixel, channel). Lanes past the last channel get zero.
template <class T>
void interleave(const Strip& strip, T* packs, int lanes);

// The reverse, rounding to the strip's dtype.
template <class T>
void deinterleave(const T* packs, int lanes, const Strip& strip);

void fill_with_zeros(const Strip& strip);

// Copies between floating-point maps of one shape and dtype. One of them is planar (NCHW) and the
// other channels_last.
void transpose_maps(const Maps& from, const Maps& to);

}  // namespace DETOPS_ISA
}  // namespace detops
