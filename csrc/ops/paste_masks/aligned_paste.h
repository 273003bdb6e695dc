// The pasting of detectron2 and mmdetection: a mask spans its box, which is not rounded, and each
// pixel takes a bilinear sample at its centre.
#pragma once

#include "core/box.h"
#include "core/packed_masks.h"
#include "core/target.h"
#include "ops/paste_masks/resize.h"

namespace detops {

struct AlignedAxis {
  using Coord = float;

  float start, length;
  Span pixels;  // of the image, that the mask may reach
  int size;

  static DETOPS_INLINE AlignedAxis over(float low, float high, int size, int image_size,
                                        bool cropped) {
    const auto between = [&](float first, float last) {
      return Span{static_cast<int>(clamp<float>(std::floor(first) - 1, 0, image_size)),
                  static_cast<int>(clamp<float>(std::ceil(last) + 1, 0, image_size))};
    };
    // A mask fades out over half of one of its pixels.
    const float fade = low == high ? kInfinity<float> : std::abs(high - low) / (2 * size);
    const Span reach = between(min_of(low, high) - fade, max_of(low, high) + fade);
    return {low, high - low, cropped ? between(low, high) : reach, size};
  }

  // The position goes through grid_sample's range of -1 to 1, so that it rounds the same way. A box
  // without length repeats the middle of its mask, as in mmdetection.
  DETOPS_INLINE Sample<float> source(int pixel) const {
    const float place = (pixel + 0.5f - start) / length * 2 - 1;
    if (place != place) return {-1, 0};
    const float at =
        clamp<float>(((all_finite(place) ? place : 0) + 1) * (size * 0.5f) - 0.5f, -1, size);
    return {static_cast<int>(std::floor(at)), at - std::floor(at)};
  }
};

// A pixel is set where its sample is above `threshold`. A box that is not finite sets none.
struct PasteAlignedMasks {
  Maps masks;          // contiguous float32
  const float* boxes;  // [K, 4]
  float threshold;     // not negative
  bool cropped;        // whether a mask ends a pixel past its box, as in those libraries on the CPU
  ByteMasks images;

  DETOPS_INLINE PastedMask<float, AlignedAxis> mask(int64_t index) const {
    const auto box = Box<float>::from(boxes + 4 * index);
    if (!all_finite(box.width(), box.height())) return {masks, index, {RoiStatus::kNonFinite}};
    return {masks,
            index,
            {RoiStatus::kPooled, 0, index,
             AlignedAxis::over(box.y1, box.y2, masks.height, images.height, cropped),
             AlignedAxis::over(box.x1, box.x2, masks.width, images.width, cropped)}};
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
