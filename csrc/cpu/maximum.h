// Pools boxes whose bins are maxima. See Note [Winners].
#pragma once

#include "core/region.h"
#include "cpu/order.h"
#include "cpu/regions.h"

namespace detops {
inline namespace DETOPS_ISA {

// `bins` is the shape of the pooled result. `output` is that, or its kPlanes planes of winners.
// rule.place(box) gives a Region, rule.cut(axis, index) a Cut of one of its axes, and
// rule.maximum<Pack, kPlanes>(region, row, column, read) the bin where two cuts cross.
template <class L, class Stored, int kPlanes, class Rule>
void pool_maxima(const Maps& input, const Rule& rule, const Maps& bins, const Maps& output) {
  const int64_t cuts_per_box = bins.height + bins.width;
  std::vector<Footprint> footprints(bins.batch);
  std::vector<decltype(rule.place(0))> regions(bins.batch);
  std::vector<Cut> cuts(bins.batch * cuts_per_box);
  parallel_for(bins.batch, 20.0 * cuts_per_box, [&](int64_t box, Stateless) {
    const auto region = regions[box] = rule.place(box);
    footprints[box].cycles = 4.0 * output.area();
    if (!region.pooled()) return;
    footprints[box] = {0, region.image, region.y.reach({0, bins.height}),
                       region.x.reach({0, bins.width}),
                       footprints[box].cycles + (1 + kPlanes) * rule.reads(region)};
    Cut* cut = &cuts[box * cuts_per_box];
    for (int i = 0; i < bins.height; ++i) *cut++ = rule.cut(region.y, i);
    for (int j = 0; j < bins.width; ++j) *cut++ = rule.cut(region.x, j);
  });

  const auto pool_box = [&]<class Image>(int64_t box, const Image image, L* tile, L*) {
    using Pack = typename Image::Pack;
    const auto region = regions[box];
    const std::span<const Cut> rows(&cuts[box * cuts_per_box], bins.height),
        columns(rows.end(), bins.width);
    const int64_t plane_length = bins.area() * kLanes<Pack>;
    const auto read = [&](int y, int x) { return image.read(image.row(y), x); };
    for (const Cut row : rows) {
      for (const Cut column : columns) {
        rule.template maximum<Pack, kPlanes>(region, row, column, read)
            .report([&](int plane, const Pack& pack) { store(tile + plane * plane_length, pack); });
        tile += kLanes<Pack>;
      }
    }
  };
  pool_regions<L, Stored>(Pyramid::of(input), footprints, output, 0, pool_box);
}

}  // namespace DETOPS_ISA
}  // namespace detops
