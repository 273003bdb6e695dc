// A small mask that is resized bilinearly into a window of an image.
#pragma once

#include <concepts>

#include "core/bin_axis.h"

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

}  // namespace detops
