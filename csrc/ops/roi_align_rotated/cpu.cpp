#include "cpu/regions.h"
#include "ops/roi_align_rotated/roi_align_rotated.h"

namespace detops {
namespace {

// Taps are found again for each block of channels. Stored, they would outweigh the map.
template <class Real>
class Placement {
 public:
  Placement(const Maps& maps, const RotatedRois& boxes, const Maps& pooled)
      : footprints(pooled.batch),
        regions_(pooled.batch),
        height_(pooled.height),
        width_(pooled.width) {
    for (int64_t box = 0; box < pooled.batch; ++box) {
      const auto& region = regions_[box] = boxes.place<Real>(box, maps, pooled);
      footprints[box].cycles = static_cast<double>(pooled.area());
      const auto [rows, columns] = region.pooled() ? region.reach(height_, width_) : Rectangle{};
      if (rows.empty() || columns.empty()) continue;
      const double most = greater(4.0 * rows.size() * columns.size(), 16.0 * pooled.area());
      const double samples = lesser<double>(pooled.area() / region.share, most);
      footprints[box] = {0, region.image, rows, columns, footprints[box].cycles + 10 * samples};
    }
  }

  // Calls body(bin, for_each_tap) for each bin in row-major order. Samples that cannot touch `rows`
  // are left out.
  template <class Body>
  DETOPS_INLINE void for_each_bin(int64_t box, Span rows, Body body) const {
    const RotatedRegion<Real> region = regions_[box];
    const auto view = region.view_of({rows, region.whole_map().columns});
    for (int i = 0; i < height_; ++i) {
      for (int j = 0; j < width_; ++j) {
        body(int64_t{i} * width_ + j, [&](auto visit) {
          region.for_each_sample(i, j, view,
                                 [&](Real y, Real x) { region.for_each_corner(y, x, visit); });
        });
      }
    }
  }

  const RotatedRegion<Real>& region(int64_t box) const { return regions_[box]; }

  std::vector<Footprint> footprints;

 private:
  std::vector<RotatedRegion<Real>> regions_;
  int height_, width_;
};

template <class L, class Real>
void pool(const RotatedForward& task) {
  const Placement<Real> placement(task.input, task.boxes, task.output);
  const auto pool_box = [&]<class Image>(int64_t box, const Image image, L* tile, L*) {
    using Pack = typename Image::Pack;
    if (placement.footprints[box].empty()) {
      std::fill_n(tile, task.output.area() * kLanes<Pack>, placement.region(box).blank());
      return;
    }
    const bool long_sums = placement.region(box).has_long_sums();
    placement.for_each_bin(box, {0, task.input.height}, [&](int64_t bin, auto for_each_tap) {
      if (long_sums) [[unlikely]] {
        return store_long_sum(tile + bin * kLanes<Pack>, image, for_each_tap);
      }
      Pack sum(0);
      for_each_tap([&](int y, int x, Real weight) {
        sum = multiply_add(static_cast<L>(weight), image.read(image.row(y), x), sum);
      });
      store(tile + bin * kLanes<Pack>, sum);
    });
  };
  pool_regions<L, FloatsSummedIn<L>>(Pyramid::of(task.input), placement.footprints, task.output, 0,
                                     pool_box);
}

template <class L, class Real>
void spread(const RotatedBackward& task) {
  const Placement<Real> placement(task.grad_input, task.boxes, task.grad_output);
  const auto spread_box = [&](int64_t box, const auto gradients, const auto image, Span rows, L*) {
    placement.for_each_bin(box, rows, [&](int64_t bin, auto for_each_tap) {
      const auto gradient = gradients.read(bin);
      for_each_tap([&](int y, int x, Real weight) {
        if (rows.contains(y)) {
          add_scaled(image.at(image.row(y), x), static_cast<L>(weight), gradient);
        }
      });
    });
  };
  spread_regions<L>(task.grad_output, placement.footprints, Pyramid::of(task.grad_input), 0,
                    spread_box);
}

}  // namespace

template <>
void RotatedForward::run<kTarget>(Context&) const {
  with_type(Reals{}, boxes.rois.dtype, [&]<class Real>(Real) {
    with_type(Reals{}, summed_in(output.dtype), [&]<class L>(L) { pool<L, Real>(*this); });
  });
}

template <>
void RotatedBackward::run<kTarget>(Context&) const {
  with_type(Reals{}, boxes.rois.dtype, [&]<class Real>(Real) {
    with_type(Reals{}, summed_in(grad_input.dtype), [&]<class L>(L) { spread<L, Real>(*this); });
  });
}

}  // namespace detops
