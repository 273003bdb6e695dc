// Pastes each mask into an image of its own: the mask is padded with zeros, its box is grown to
// match and truncated to whole pixels, and the mask is resized bilinearly to fill it.
#pragma once

#include "core/bin_axis.h"
#include "core/box.h"
#include "core/maps.h"
#include "core/region.h"
#include "core/rle.h"
#include "core/target.h"
#include "ops/paste_masks/resize.h"

namespace detops {

// The gradient pools the image with the same weights, so this is also a separable axis whose bins
// are the mask's pixels. See Note [Separable taps].
template <class T>
struct PasteAxis {
  using Coord = T;

  Coord start, step;  // step: padded mask pixels per image pixel
  Span pixels;        // of the image, that the box covers
  int size, padding;

  static DETOPS_INLINE PasteAxis over(Coord low, Coord high, Coord growth, int size, int padding,
                                      int image_size) {
    const Coord half = (high - low) * Coord(0.5) * growth, middle = (high + low) * Coord(0.5);
    const Coord first = std::trunc(middle - half), last = std::trunc(middle + half);
    const auto clip = [&](Coord at) { return static_cast<int>(clamp<Coord>(at, 0, image_size)); };
    const Coord length = last - first + 1;
    const Coord step =
        all_finite(length) ? (size + 2 * padding) / max_of(length, Coord(1)) : kNaN<Coord>;
    return {first, step, {clip(first), clip(last + 1)}, size, padding};
  }

  // In the unpadded mask; what lies outside it is zero.
  DETOPS_INLINE Sample<Coord> source(int pixel) const {
    const Coord at =
        clamp<Coord>(step * (pixel - start + Coord(0.5)) - Coord(0.5), 0, size + 2 * padding - 1);
    const int low = static_cast<int>(at);
    return {low - padding, at - low};
  }

  DETOPS_INLINE Span pixel_span(Span bins) const {
    return {first_where(pixels, [&](int pixel) { return source(pixel).low >= bins.begin - 1; }),
            first_where(pixels, [&](int pixel) { return source(pixel).low >= bins.end; })};
  }

  template <class Visit>
  DETOPS_INLINE void for_each_tap(int bin, Span window, Visit visit) const {
    const Span near = pixel_span({bin, bin + 1}).intersect(window);
    for (int pixel = near.begin; pixel < near.end; ++pixel) {
      const Sample<Coord> sample = source(pixel);
      visit(pixel, sample.low == bin ? 1 - sample.fraction : sample.fraction);
    }
  }
};

struct PasteBoxes {
  Array boxes;  // [K, 4]
  int padding;
  double growth;  // padded over unpadded width, which torchvision applies to both axes
  RoiStatus if_not_finite = RoiStatus::kNonFinite;  // a corner, or a side that overflows

  template <class Coord>
  DETOPS_INLINE Region<PasteAxis<Coord>> region_of(int64_t row, const Pyramid& images,
                                                   const Maps& masks) const {
    using Axis = PasteAxis<Coord>;
    const auto box = box_at<Coord>(boxes, row);
    const Maps& image = images.level[0];
    const auto factor = static_cast<Coord>(growth);
    const Axis y = Axis::over(box.y1, box.y2, factor, masks.height, padding, image.height);
    const Axis x = Axis::over(box.x1, box.x2, factor, masks.width, padding, image.width);
    if (!all_finite(y.step, x.step)) return {if_not_finite};
    return {RoiStatus::kPooled, 0, row, y, x};
  }
};

struct Pasting {
  Maps masks;  // contiguous, in float32 or float64
  PasteBoxes boxes;
  double threshold;
  Pyramid images;  // contiguous

  template <class Acc, class Coord>
  DETOPS_INLINE PastedMask<Acc, PasteAxis<Coord>> mask(int64_t index) const {
    return {masks, index, boxes.region_of<Coord>(index, images, masks)};
  }

  // Calls body(Acc, Coord).
  template <class Body>
  void with_types(Body body) const {
    with_type(ComputeTypes{}, masks.dtype, [&](auto acc) {
      with_type(ComputeTypes{}, boxes.boxes.dtype, [&](auto coord) { body(acc, coord); });
    });
  }
};

// Images of bytes mean that `threshold` applies.
struct PasteMasks : Pasting {
  bool zeroed;  // whether the images start as zeros

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// The images have a size, but no memory.
struct PasteMasksRle : Pasting {
  std::string* texts;  // [K], on the host

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct PasteMasksBackward {
  Pyramid grad_images;
  PasteBoxes boxes;
  Maps grad_masks;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
