// Maxima on vectors, and the driver for boxes whose bins are maxima. See Note [Winners].
#pragma once

#include "core/maximum.h"
#include "core/region.h"
#include "cpu/regions.h"

namespace detops {

template <class T>
struct Order<Vec<T>> {
  using Lane = T;
  using V = Vec<T>;

  static DETOPS_INLINE V beats(V value, V best) {
    return ((value > best) | (value != value)) & (best == best);
  }
  static DETOPS_INLINE V choose(V first, V a, V b) { return V::blendv(b, a, first); }
  static DETOPS_INLINE V max(V best, V value) { return at::vec::maximum(best, value); }
};

template <class T>
struct Order<Block<T>> {
  using Lane = T;
  using B = Block<T>;
  using Part = Order<Vec<T>>;

  static DETOPS_INLINE B beats(const B& value, const B& best) {
    return B::generate([&](int i) { return Part::beats(value.part[i], best.part[i]); });
  }
  static DETOPS_INLINE B choose(const B& first, const B& a, const B& b) {
    return B::generate([&](int i) { return Part::choose(first.part[i], a.part[i], b.part[i]); });
  }
  static DETOPS_INLINE B max(const B& best, const B& value) {
    return B::generate([&](int i) { return Part::max(best.part[i], value.part[i]); });
  }
};

inline namespace DETOPS_ISA {

// `bins` is the shape of the pooled result. `output` is that, or its kPlanes planes of winners.
// rule.place(box) gives a Region, and rule.maximum<Pack, kPlanes>(region, i, j, read) one bin.
template <class L, class Stored, int kPlanes, class Rule>
void pool_maxima(const Maps& input, const Rule& rule, const Maps& bins, const Maps& output) {
  std::vector<Footprint> footprints(bins.batch);
  for (int64_t box = 0; box < bins.batch; ++box) {
    const auto region = rule.place(box);
    footprints[box].cycles = 4.0 * output.area();
    if (!region.pooled()) continue;
    footprints[box] = {0, region.image, region.y.reach({0, bins.height}),
                       region.x.reach({0, bins.width}),
                       footprints[box].cycles + (1 + kPlanes) * rule.reads(region)};
  }

  const auto pool_box = [&]<class Image>(int64_t box, const Image image, L* tile, L*) {
    using Pack = typename Image::Pack;
    const auto region = rule.place(box);
    const auto read = [&](int y, int x) { return image.read(image.row(y), x); };
    for (int i = 0; i < bins.height; ++i) {
      for (int j = 0; j < bins.width; ++j, tile += kLanes<Pack>) {
        rule.template maximum<Pack, kPlanes>(region, i, j, read)
            .report([&](int plane, const Pack& pack) {
              store(tile + plane * bins.area() * kLanes<Pack>, pack);
            });
      }
    }
  };
  pool_regions<L, Stored>(Pyramid::of(input), footprints, output, 0, pool_box);
}

}  // namespace DETOPS_ISA
}  // namespace detops
