// Pools boxes from their separable taps, and finds the gradient. See Note [Separable taps].
#pragma once

#include <functional>

#include "cuda/tap_table.cuh"

namespace detops::cuda {

struct SeparableOptions {
  // Along one axis; 0 where only the size of the box sets it.
  int64_t max_taps_per_bin = 0;
  // Whether bin (i, j) of channel c pools the channel (c * height + i) * width + j of the maps.
  bool position_sensitive = false;
};

// A family's boxes, with their type erased so that the kernels are compiled once.
class SeparablePooling {
 public:
  template <SeparableBoxes Boxes>
  SeparablePooling(const Boxes& boxes, DType coord, const Pyramid& maps, const Maps& pooled,
                   SeparableOptions options, Context& context)
      : maps_(maps), pooled_(pooled), context_(context) {
    position_sensitive_ = options.position_sensitive;
    max_taps_per_bin_ = static_cast<int>(options.max_taps_per_bin > 0
                                             ? min_of<int64_t>(options.max_taps_per_bin, kMaxSide)
                                             : kMaxSide);
    with_type(ComputeTypes{}, coord, [&]<class Coord>(Coord) {
      tabulate_ = [boxes, maps, &context](int64_t first, const Maps& part, const TapTable& table) {
        launch(tabulate_kernel<Coord, Boxes>, ceil_div(part.batch, kWarps), kThreads, context,
               boxes, first, maps, part, table);
      };
    });
  }

  // Writes `pooled`. Bins that miss the map get `outside`.
  void forward(double outside = 0) const;

  // Writes `maps`, from the gradient in `pooled`.
  void backward() const;

 private:
  // How many boxes are tabulated at a time. That is all of them, unless they have hardly any
  // channels.
  int64_t boxes_per_part(int64_t bytes_per_box) const {
    const int64_t budget = max_of<int64_t>(64 << 20, pooled_.numel() * pooled_.dtype.bytes);
    return clamp<int64_t>(min_of(budget / bytes_per_box, pooled_.batch), 1, 1 << 30);
  }

  // Tabulates up to `count` boxes, and returns their part of `pooled`.
  Maps tabulate(int64_t first, int64_t count, const TapTable& table) const {
    Maps part = pooled_;
    part.data = static_cast<char*>(part.data) + first * part.image_stride * part.dtype.bytes;
    part.batch = min_of(count, pooled_.batch - first);
    tabulate_(first, part, table);
    return part;
  }

  Pyramid maps_;
  Maps pooled_;
  Context& context_;
  bool position_sensitive_;
  int max_taps_per_bin_;
  std::function<void(int64_t, const Maps&, const TapTable&)> tabulate_;
};

}  // namespace detops::cuda
