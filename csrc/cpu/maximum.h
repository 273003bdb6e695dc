// Pools boxes whose bins are maxima. See Note [Argmax].
#pragma once

#include "core/policies.h"
#include "cpu/order.h"
#include "cpu/regions.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc, class T, int kPlanes, MaxRule Rule>
void pool_maxima_unplanned(const Maps& input, const Rule& rule, const Maps& bins,
                           const Maps& output) {
  host.mark("detops route: unplanned");
  parallel_for(bins.batch, 300, [&](int64_t box, Stateless) {
    const auto region = rule.region_of(box);
    for (int i = 0; i < bins.height; ++i) {
      const BinSpan row = region.pooled() ? rule.bin_span(region.y, i) : BinSpan{};
      for (int j = 0; j < bins.width; ++j) {
        const BinSpan column = region.pooled() ? rule.bin_span(region.x, j) : BinSpan{};
        for (int64_t channel = 0; channel < bins.channels; ++channel) {
          const auto read = [&](int y, int x) {
            return load<Acc>(input.at<T>(region.image, channel, y, x));
          };
          rule.template maximum<Acc, kPlanes>(region, row, column, read)
              .report([&](int plane, Acc value) {
                *output.at<T>(box, channel, plane * bins.height + i, j) = convert<T>(value);
              });
        }
      }
    }
  });
}

// `bins` has the shape of the pooled result. `output` is that result, or with kPlanes > 0 its
// argmax.
template <class Acc, class Stored, int kPlanes, MaxRule Rule>
void pool_maxima(const Maps& input, const Rule& rule, const Maps& bins, const Maps& output) {
  if (are_tiny_boxes(bins)) {
    return with_type(Stored{}, input.dtype, [&]<class T>(T) {
      pool_maxima_unplanned<Acc, T, kPlanes>(input, rule, bins, output);
    });
  }
  const int64_t spans_per_box = bins.height + bins.width;
  std::vector<Footprint> footprints(bins.batch);
  std::vector<decltype(rule.region_of(0))> regions(bins.batch);
  std::vector<BinSpan> bin_spans(bins.batch * spans_per_box);
  parallel_for(bins.batch, 20.0 * spans_per_box, [&](int64_t box, Stateless) {
    const auto region = regions[box] = rule.region_of(box);
    footprints[box].cycles = 4.0 * output.area();
    if (!region.pooled()) return;
    footprints[box] = {0, region.image, region.y.pixel_span({0, bins.height}),
                       region.x.pixel_span({0, bins.width}),
                       footprints[box].cycles + (1 + kPlanes) * rule.cycles(region)};
    BinSpan* next = &bin_spans[box * spans_per_box];
    for (int i = 0; i < bins.height; ++i) *next++ = rule.bin_span(region.y, i);
    for (int j = 0; j < bins.width; ++j) *next++ = rule.bin_span(region.x, j);
  });

  const auto pool_box = [&]<class Image>(int64_t box, const Image image, Acc* tile, Acc*) {
    using Pack = typename Image::Pack;
    const auto region = regions[box];
    const std::span<const BinSpan> rows(&bin_spans[box * spans_per_box], bins.height);
    const std::span<const BinSpan> columns(rows.end(), bins.width);
    const int64_t plane_length = bins.area() * kLanes<Pack>;
    const auto read = [&](int y, int x) { return image.read(image.row(y), x); };
    for (const BinSpan row : rows) {
      for (const BinSpan column : columns) {
        rule.template maximum<Pack, kPlanes>(region, row, column, read)
            .report([&](int plane, const Pack& pack) { store(tile + plane * plane_length, pack); });
        tile += kLanes<Pack>;
      }
    }
  };
  pool_regions<Acc, Stored>(Pyramid::of(input), footprints, output, 0, pool_box);
}

}  // namespace DETOPS_ISA
}  // namespace detops
