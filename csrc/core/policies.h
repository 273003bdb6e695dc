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
    requires(const Axis axis, int bin, Span window, Span bins, void (*visit)(int, double)) {
      // Calls visit(pixel, weight) for the bin's taps on pixels in `window`, in ascending order.
      axis.for_each_tap(bin, window, visit);
      // Holds every tap of `bins`.
      { axis.pixel_span(bins) } -> std::same_as<Span>;
    };

// Boxes for pool_separable and separable_backward.
template <class Boxes>
concept SeparableBoxes = SeparableAxis<decltype(RegionOf<Boxes, float, Pyramid>::y)>;

// Boxes for pool_taps and its backward, whose bins are weighted sums of any pixels. A slice is the
// run of input channels that one bin reads; most operators have only one.
template <class Boxes>
concept TapBoxes =
    requires(const Boxes boxes, const RegionOf<Boxes, float, Maps> region, const Maps pooled,
             int64_t slice, int i, int j, int y, int x, void (*visit)(int, int, double)) {
      { boxes.slices(pooled) } -> std::same_as<int64_t>;
      { boxes.slice_of(i, j, pooled) } -> std::same_as<int64_t>;
      // The rows and columns that the box touches in a slice.
      { boxes.pixels(region, slice, pooled) } -> std::same_as<Rectangle>;
      // See Note [Long sums].
      { boxes.is_long_sum(region, i, j) } -> std::same_as<bool>;
      // Calls visit(y, x, weight) for each tap of bin (i, j).
      boxes.for_each_tap(region, i, j, visit);
      // Calls visit(i, j, weight) for each bin that taps pixel (y, x).
      boxes.for_each_bin(region, slice, y, x, pooled, visit);
    };

// Boxes for pool_maxima, whose bins are maxima. See Note [Argmax].
template <class Rule>
concept MaxRule =
    requires(const Rule rule, const decltype(std::declval<Rule>().region_of(0)) region, int bin,
             BinSpan row, BinSpan column, float (*read)(int y, int x)) {
      // Roughly the cycles to pool one channel of the box.
      { rule.cycles(region) } -> std::same_as<double>;
      { rule.bin_span(region.y, bin) } -> std::same_as<BinSpan>;
      // The bin where a row and a column of bins cross.
      {
        rule.template maximum<float, 0>(region, row, column, read)
      } -> std::same_as<Maximum<float, 0>>;
    };

}  // namespace detops
