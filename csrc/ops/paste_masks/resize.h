// A small mask that is resized bilinearly into a window of an image.
#pragma once

#include <concepts>

#include "core/bin_axis.h"
#include "core/maps.h"
#include "core/region.h"

namespace detops {

template <class Mask>
concept Resizable = requires(const Mask mask, int pixel, Sample<typename Mask::Coord> sample) {
  // The pixels of the image that it covers.
  { mask.window() } -> std::same_as<Rectangle>;
  // Where a pixel of the image lies in the mask.
  { mask.source_row(pixel) } -> std::same_as<decltype(sample)>;
  { mask.source_column(pixel) } -> std::same_as<decltype(sample)>;
  // A row of the mask, which may be one past its last, interpolated at a column.
  { mask.along_row(pixel, sample) } -> std::same_as<typename Mask::Acc>;
};

template <class Acc, class Coord>
DETOPS_INLINE Acc blend(Acc a, Acc b, Sample<Coord> at) {
  const auto fraction = static_cast<Acc>(at.fraction);
  return (1 - fraction) * a + fraction * b;
}

// One mask on its way into its image, with zeros around it.
template <class A, class Axis>
struct PastedMask {
  using Acc = A;
  using Coord = typename Axis::Coord;

  const Maps& masks;
  int64_t index;
  Region<Axis> region;

  DETOPS_INLINE Rectangle window() const { return {region.y.pixels, region.x.pixels}; }
  DETOPS_INLINE Sample<Coord> source_row(int y) const { return region.y.source(y); }
  DETOPS_INLINE Sample<Coord> source_column(int x) const { return region.x.source(x); }

  // Row y of the mask, interpolated at x.
  DETOPS_INLINE Acc along_row(int y, Sample<Coord> x) const {
    if (y < 0 || y >= masks.height) return 0;
    const Acc* row = masks.at<Acc>(index, 0, y);
    const Span columns{0, masks.width};
    return blend<Acc>(columns.contains(x.low) ? row[x.low] : 0,
                      columns.contains(x.low + 1) ? row[x.low + 1] : 0, x);
  }
};

}  // namespace detops
