#include "cpu/regions.h"
#include "ops/roi_align_rotated/roi_align_rotated.h"

namespace detops {
namespace {

// Taps are found again for each block of channels. Storing them would take more memory than the
// map.
template <class Coord>
class RotatedRegions {
 public:
  RotatedRegions(const Maps& maps, const RotatedRois& boxes, const Maps& pooled)
      : footprints(pooled.batch),
        regions_(pooled.batch),
        height_(pooled.height),
        width_(pooled.width) {
    for (int64_t box = 0; box < pooled.batch; ++box) {
      const auto& region = regions_[box] = boxes.region_of<Coord>(box, maps, pooled);
      footprints[box].cycles = static_cast<double>(pooled.area());
      const auto [rows, columns] =
          region.pooled() ? region.pixel_span(height_, width_) : Rectangle{};
      if (rows.empty() || columns.empty()) continue;
      const double most = max_of(4.0 * rows.size() * columns.size(), 16.0 * pooled.area());
      const double samples = min_of<double>(pooled.area() / region.share, most);
      footprints[box] = {0, region.image, rows, columns, footprints[box].cycles + 10 * samples};
    }
  }

  // Calls body(bin, for_each_tap) for each bin in row-major order. Samples that cannot touch `rows`
  // are left out.
  template <class Body>
  DETOPS_INLINE void for_each_bin(int64_t box, Span rows, Body body) const {
    const RotatedRegion<Coord> region = regions_[box];
    const auto view = region.view_of({rows, region.whole_map().columns});
    for (int i = 0; i < height_; ++i) {
      for (int j = 0; j < width_; ++j) {
        body(int64_t{i} * width_ + j, [&](auto visit) {
          region.for_each_sample(i, j, view,
                                 [&](Coord y, Coord x) { region.for_each_corner(y, x, visit); });
        });
      }
    }
  }

  const RotatedRegion<Coord>& region(int64_t box) const { return regions_[box]; }

  std::vector<Footprint> footprints;

 private:
  std::vector<RotatedRegion<Coord>> regions_;
  int height_, width_;
};

template <class Acc, class Coord>
void pool(const RotatedForward& task) {
  const RotatedRegions<Coord> regions(task.input, task.boxes, task.output);
  const auto pool_box = [&]<class Image>(int64_t box, const Image image, Acc* tile, Acc*) {
    using Pack = typename Image::Pack;
    if (regions.footprints[box].empty()) {
      std::fill_n(tile, task.output.area() * kLanes<Pack>, regions.region(box).fill_value());
      return;
    }
    const bool long_sums = regions.region(box).has_long_sums();
    regions.for_each_bin(box, {0, task.input.height}, [&](int64_t bin, auto for_each_tap) {
      if (long_sums) [[unlikely]] {
        return store_long_sum(tile + bin * kLanes<Pack>, image, for_each_tap);
      }
      Pack sum(0);
      for_each_tap([&](int y, int x, Coord weight) {
        sum = multiply_add(static_cast<Acc>(weight), image.read(image.row(y), x), sum);
      });
      store(tile + bin * kLanes<Pack>, sum);
    });
  };
  pool_regions<Acc, FloatsWithAcc<Acc>>(Pyramid::of(task.input), regions.footprints, task.output, 0,
                                        pool_box);
}

template <class Acc, class Coord>
void backward(const RotatedBackward& task) {
  const RotatedRegions<Coord> regions(task.grad_input, task.boxes, task.grad_output);
  const auto pool_box_backward = [&](int64_t box, const auto gradients, const auto image, Span rows,
                                     Acc*) {
    regions.for_each_bin(box, rows, [&](int64_t bin, auto for_each_tap) {
      const auto gradient = gradients.read(bin);
      for_each_tap([&](int y, int x, Coord weight) {
        if (rows.contains(y)) {
          add_scaled(image.at(image.row(y), x), static_cast<Acc>(weight), gradient);
        }
      });
    });
  };
  pool_regions_backward<Acc>(task.grad_output, regions.footprints, Pyramid::of(task.grad_input), 0,
                             pool_box_backward);
}

}  // namespace

template <>
void RotatedForward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, boxes.rois.dtype, [&]<class Coord>(Coord) {
    with_type(ComputeTypes{}, acc_dtype(output.dtype),
              [&]<class Acc>(Acc) { pool<Acc, Coord>(*this); });
  });
}

template <>
void RotatedBackward::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, boxes.rois.dtype, [&]<class Coord>(Coord) {
    with_type(ComputeTypes{}, acc_dtype(grad_input.dtype),
              [&]<class Acc>(Acc) { backward<Acc, Coord>(*this); });
  });
}

}  // namespace detops
