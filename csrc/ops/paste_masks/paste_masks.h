// Pastes each mask into an image of its own: the mask is padded with zeros, its box is grown to
// match and truncated to whole pixels, and the mask is resized bilinearly to fill it.
#pragma once

#include "core/bin_axis.h"
#include "core/box.h"
#include "core/maps.h"
#include "core/region.h"
#include "core/target.h"

namespace detops {

// The gradient pools the image with the same weights, so this is also a separable axis whose bins
// are the mask's pixels. See Note [Separable taps].
template <class Real>
struct PasteAxis {
  Real start, step;  // step: padded mask pixels per image pixel
  Span pixels;       // of the image, that the box covers
  int size, padding;

  static DETOPS_INLINE PasteAxis over(Real low, Real high, Real growth, int size, int padding,
                                      int image_size) {
    const Real half = (high - low) * Real(0.5) * growth, middle = (high + low) * Real(0.5);
    const Real first = std::trunc(middle - half), last = std::trunc(middle + half);
    const auto clip = [&](Real at) { return static_cast<int>(clamp<Real>(at, 0, image_size)); };
    const Real length = last - first + 1;
    const Real step =
        all_finite(length) ? (size + 2 * padding) / greater(length, Real(1)) : kNaN<Real>;
    return {first, step, {clip(first), clip(last + 1)}, size, padding};
  }

  // In the unpadded mask; what lies outside it is zero.
  DETOPS_INLINE Sample<Real> source(int pixel) const {
    const Real at =
        clamp<Real>(step * (pixel - start + Real(0.5)) - Real(0.5), 0, size + 2 * padding - 1);
    const int low = static_cast<int>(at);
    return {low - padding, at - low};
  }

  DETOPS_INLINE Span reach(Span bins) const {
    return {first_where(pixels, [&](int pixel) { return source(pixel).low >= bins.begin - 1; }),
            first_where(pixels, [&](int pixel) { return source(pixel).low >= bins.end; })};
  }

  template <class Visit>
  DETOPS_INLINE void for_each_tap(int bin, Span window, Visit visit) const {
    const Span near = reach({bin, bin + 1}).intersect(window);
    for (int pixel = near.begin; pixel < near.end; ++pixel) {
      const Sample<Real> sample = source(pixel);
      visit(pixel, sample.low == bin ? 1 - sample.fraction : sample.fraction);
    }
  }
};

struct MaskBoxes {
  Array boxes;  // [K, 4]
  int padding;
  double growth;  // padded over unpadded width, which torchvision applies to both axes

  template <class Real>
  DETOPS_INLINE Region<PasteAxis<Real>> place(int64_t row, const Pyramid& images,
                                              const Maps& masks) const {
    using Axis = PasteAxis<Real>;
    const auto box = Box<Real>::from(boxes.as<Real>() + 4 * row);
    const Maps& image = images.level[0];
    const auto factor = static_cast<Real>(growth);
    const Axis y = Axis::over(box.y1, box.y2, factor, masks.height, padding, image.height);
    const Axis x = Axis::over(box.x1, box.x2, factor, masks.width, padding, image.width);
    if (!all_finite(y.step, x.step)) return {Fate::kNonFinite};
    return {Fate::kPooled, 0, row, y, x};
  }
};

struct PasteMasks {
  Maps masks;  // contiguous, in float32 or float64
  MaskBoxes boxes;
  double threshold;
  Pyramid images;  // contiguous; bytes mean that `threshold` applies

  // Row y of a mask, interpolated at x.
  template <class S, class Real>
  DETOPS_INLINE S along_row(int64_t mask, int y, Sample<Real> x) const {
    if (y < 0 || y >= masks.height) return 0;
    const S* row = masks.at<S>(mask, 0, y);
    const Span columns{0, masks.width};
    return blend<S>(columns.contains(x.low) ? row[x.low] : 0,
                    columns.contains(x.low + 1) ? row[x.low + 1] : 0, static_cast<S>(x.fraction));
  }

  template <class S>
  static DETOPS_INLINE S blend(S a, S b, S fraction) {
    return (1 - fraction) * a + fraction * b;
  }

  template <Target>
  void run(Context&) const;
};

struct PasteMasksBackward {
  Pyramid grad_images;
  MaskBoxes boxes;
  Maps grad_masks;

  template <Target>
  void run(Context&) const;
};

}  // namespace detops
