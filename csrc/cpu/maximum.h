// Pools boxes whose bins are maxima. See Note [Winners].
#pragma once

#include "core/region.h"
#include "cpu/order.h"
#include "cpu/regions.h"

namespace detops {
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
