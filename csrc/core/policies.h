// What a family gives the pooling kernels that several share. The kernels own the loops, the memory
// and the threads; a policy owns the geometry, and runs unchanged on the CPU and on CUDA.
#pragma once

#include <concepts>
#include <utility>

#include "core/maps.h"
#include "core/maximum.h"
#include "core/region.h"

namespace detops {

// The Region of a box, with coordinates in Coord, on a Pyramid or on Maps.
template <class Boxes, class Coord, class Input>
using RegionOf = decltype(std::declval<const Boxes&>().template region_of<Coord>(
    int64_t{}, std::declval<const Input&>(), std::declval<const Maps&>()));

// One axis of a box whose weights are a row weight times a column weight.
// See Note [Separable taps].
template <class Axis>
concept SeparableAxis =
    requires(const Axis axis, int bin, Span window, void (*visit)(int, double)) {
      // Calls visit(pixel, weight) for the bin's taps on pixels in `window`, in ascending order.
      axis.for_each_tap(bin, window, visit);
    };

// Boxes for separable pooling and its backward.
template <class Boxes>
concept SeparableBoxes = SeparableAxis<decltype(RegionOf<Boxes, float, Pyramid>::y)>;

// Boxes for pool_maxima, whose bins are maxima. See Note [Argmax].
template <class Rule>
concept MaxRule =
    requires(const Rule rule, const decltype(std::declval<Rule>().region_of(0)) region, int bin,
             BinSpan row, BinSpan column, float (*read)(int y, int x)) {
      // Roughly the cycles to pool one channel of the box.
      { rule.cycles(region) } -> std::same_as<double>;
      { rule.bin_span(region.y, bin) } -> std::same_as<BinSpan>;
      // Holds every pixel that some bins read.
      { region.y.pixel_span(Span{}) } -> std::same_as<Span>;
      // The bin where a row and a column of bins cross.
      {
        rule.template maximum<float, 0>(region, row, column, read)
      } -> std::same_as<Maximum<float, 0>>;
    };

}  // namespace detops
