#include "cpu/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/radix_sort.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

constexpr double kCyclesToTransposePixel = 24;
// The cost of pooling one Pack, relative to one channel of a plane. In place it is higher, since
// pixels are far apart and compete for a few sets of the cache.
constexpr double kCostOfVector = 1.5, kCostOfBlock = 4, kCostOfBlockInPlace = 5;
constexpr int kJobsPerThread = 8;

struct Extent {
  Span rows, columns;
  int band_height = 0;
  int covered_rows = 0;
  double cycles = 0;

  // A band is a ring of this many rows, or holds all the rows if they are fewer.
  int64_t ring() const { return std::bit_ceil(static_cast<unsigned>(band_height)); }
  bool fits_band(int64_t max_rows) const { return ring() <= max_rows || rows.size() <= max_rows; }
};

void mark(Route route) {
  constexpr const char* kNames[] = {"detops route: in place", "detops route: narrow",
                                    "detops route: band", "detops route: plane"};
  host.mark(kNames[static_cast<int>(route)]);
}

Extent measure(std::span<const int64_t> boxes, std::span<const Footprint> footprints) {
  Extent extent;
  for (const int64_t box : boxes) {
    const Footprint& footprint = footprints[box];
    extent.cycles += footprint.cycles;
    if (footprint.empty()) continue;
    const int first_new_row = max_of(extent.rows.end, footprint.row_bucket());
    extent.covered_rows += max_of(0, footprint.rows.end - first_new_row);
    extent.rows = extent.rows.hull({footprint.row_bucket(), footprint.rows.end});
    extent.columns = extent.columns.hull(footprint.columns);
    extent.band_height = max_of(extent.band_height, footprint.rows.end - footprint.row_bucket());
  }
  return extent;
}

// Removes from the front of `boxes` those that lie on the given map.
std::span<int64_t> take_map(std::span<int64_t>& boxes, std::span<const Footprint> footprints,
                            int level, int64_t image) {
  const auto end = std::find_if(boxes.begin(), boxes.end(), [&](int64_t box) {
    return footprints[box].level != level || footprints[box].image != image;
  });
  const std::span<int64_t> taken(boxes.begin(), end);
  boxes = {end, boxes.end()};
  return taken;
}

// The number of parts, up to `most`, that brings each part of `cycles` within `limit`.
int64_t parts_within(double cycles, double limit, int64_t most) {
  return static_cast<int64_t>(clamp<double>(std::ceil(cycles / limit - 0.01), 1, most));
}

// Cuts the rows of a map into `parts` of about equal work, since boxes crowd together. Returns the
// borders, from 0 to `height`.
std::vector<int> balanced_rows(std::span<const int64_t> boxes,
                               std::span<const Footprint> footprints, int height,
                               double cycles_per_row, int64_t parts) {
  if (parts == 1) return {0, height};
  std::vector<double> change(height + 1);  // in the cycles of a row, from the row above
  double total = cycles_per_row * height;
  for (const int64_t box : boxes) {
    const Footprint& footprint = footprints[box];
    if (footprint.empty()) continue;
    change[footprint.rows.begin] += footprint.cycles / footprint.rows.size();
    change[footprint.rows.end] -= footprint.cycles / footprint.rows.size();
    total += footprint.cycles;
  }
  std::vector<int> borders{0};
  double done = 0, of_row = cycles_per_row;
  for (int row = 0; row + 1 < height; ++row) {
    of_row += change[row];
    done += of_row;
    if (done * parts >= total * borders.size()) borders.push_back(row + 1);
  }
  borders.push_back(height);
  return borders;
}

}  // namespace

double total_cycles(std::span<const Footprint> footprints) {
  double sum = 0;
  for (const Footprint& footprint : footprints) sum += footprint.cycles;
  return sum;
}

std::vector<int64_t> spatial_order(std::span<const Footprint> footprints) {
  int width = 1;
  int64_t images = 1;
  for (const Footprint& footprint : footprints) {
    width = max_of(width, footprint.columns.begin + 1);
    images = max_of(images, footprint.image + 1);
  }
  IndexSorter<int64_t> sorter(std::ssize(footprints));
  sorter.sort_by([&](int64_t box) {
    const Footprint& footprint = footprints[box];
    return int64_t{footprint.row_bucket() / Footprint::kBucketRows} * width +
           footprint.columns.begin;
  });
  sorter.sort_by([&](int64_t box) { return footprints[box].map_index(images); });
  std::vector<int64_t> order(footprints.size());
  std::ranges::transform(sorter.items(), order.begin(), [](auto& item) { return item.index; });
  return order;
}

Schedule Schedule::for_forward(const Pyramid& input, std::span<const Footprint> footprints,
                               Routes routes, PackSizes sizes) {
  Schedule schedule(footprints);
  const int lanes = sizes.lanes;
  const int64_t channels = input.level[0].channels;
  const int64_t blocks = ceil_div(channels, lanes);

  struct MapWork {
    Route route;
    std::span<const int64_t> boxes;
    double cycles;
  };
  std::vector<MapWork> maps;
  const auto choose_route = [&](std::span<const int64_t> boxes, const Extent& extent) {
    const double transposing =
        kCyclesToTransposePixel * extent.covered_rows * extent.columns.size();
    MapWork best{Route::kPlane, boxes, channels * extent.cycles * routes.plane_cost};
    const auto consider = [&](Route route, double cycles_per_block) {
      if (sizes.bins_fit_blocks() && blocks * cycles_per_block < best.cycles) {
        best = {route, boxes, blocks * cycles_per_block};
      }
    };
    if (extent.fits_band(sizes.band_rows(extent.columns.size(), lanes))) {
      consider(Route::kBand, extent.cycles * kCostOfBlock + transposing);
    }
    if (input.level[footprints[boxes.front()].level].channel_stride == 1) {
      if (routes.direct == Route::kInPlace && channels >= lanes) {
        consider(routes.direct, extent.cycles * kCostOfBlockInPlace);
      }
      if (routes.direct == Route::kNarrow && channels <= sizes.vector_lanes) {
        consider(routes.direct, extent.cycles * kCostOfVector);
      }
    }
    mark(best.route);
    maps.push_back(best);
    schedule.cycles += best.cycles;
  };
  for (std::span<int64_t> rest = schedule.order_; !rest.empty();) {
    const Footprint& first = footprints[rest.front()];
    const auto boxes = take_map(rest, footprints, first.level, first.image);
    const Extent extent = measure(boxes, footprints);
    const int64_t max_rows = sizes.band_rows(extent.columns.size(), lanes);
    if (extent.fits_band(max_rows)) {
      choose_route(boxes, extent);
      continue;
    }
    // A few tall boxes must not cost the others their band.
    const auto tallest = static_cast<int>(std::bit_floor(static_cast<uint64_t>(max_rows)));
    const auto fits = [&](int64_t box) {
      return footprints[box].rows.end - footprints[box].row_bucket() <= tallest;
    };
    const std::vector<int64_t> in_order(boxes.begin(), boxes.end());
    const auto tall = std::ranges::copy_if(in_order, boxes.begin(), fits).out;
    std::ranges::remove_copy_if(in_order, tall, fits);
    for (const auto some : {std::span(boxes.begin(), tall), std::span(tall, boxes.end())}) {
      if (!some.empty()) choose_route(some, measure(some, footprints));
    }
  }

  const double thread_share = schedule.cycles / threads_for(schedule.cycles);
  for (const auto& [route, boxes, cycles] : maps) {
    const Footprint& first = footprints[boxes.front()];
    const int64_t count = static_cast<int64_t>(boxes.size());
    int64_t box_parts, channel_step;
    if (route == Route::kBand) {
      // Each part of the boxes transposes its rows again, so cut them only to occupy threads.
      channel_step = lanes;
      box_parts = parts_within(cycles / blocks, thread_share, count);
    } else {
      const int64_t parts = parts_within(cycles, thread_share / kJobsPerThread, count * channels);
      const int unit = route == Route::kPlane ? 1 : lanes;
      box_parts = min_of(parts, count);
      channel_step = ceil_div(ceil_div(channels, unit), parts / box_parts) * unit;
    }
    for (int64_t part = 0; part < box_parts; ++part) {
      const int64_t begin = count * part / box_parts, end = count * (part + 1) / box_parts;
      const auto some = boxes.subspan(begin, end - begin);
      const Extent extent = measure(some, footprints);
      for (int64_t channel = 0; channel < channels; channel += channel_step) {
        schedule.jobs.push_back({route, first.level, first.image, some, channel,
                                 min_of(channel_step, channels - channel), extent.rows,
                                 extent.columns, extent.band_height});
      }
    }
  }
  return schedule;
}

Schedule Schedule::for_backward(const Pyramid& output, std::span<const Footprint> footprints,
                                PackSizes sizes) {
  Schedule schedule(footprints);
  const int64_t channels = output.level[0].channels;
  const bool blocks_fit = sizes.bins_fit_blocks() &&
                          std::all_of(output.level, output.level + output.levels, [&](auto& maps) {
                            return sizes.band_rows(maps.width, sizes.lanes) > 0;
                          });
  const Route route = channels > kCostOfBlock && blocks_fit ? Route::kBand : Route::kPlane;
  mark(route);
  const int channel_step = route == Route::kPlane ? 1 : sizes.lanes;
  const double cost = route == Route::kPlane ? 1 : kCostOfBlock;
  const auto cycles_of_job = [&](double pooling, int64_t pixels) {
    return cost * pooling + static_cast<double>(pixels) * channel_step;
  };

  int64_t pixels = 0;
  for (int i = 0; i < output.levels; ++i) pixels += output.level[i].batch * output.level[i].area();
  schedule.cycles =
      cycles_of_job(total_cycles(footprints), pixels) * ceil_div(channels, channel_step);
  const double thread_share = schedule.cycles / threads_for(schedule.cycles);

  std::span<int64_t> rest = schedule.order_;
  for (int level = 0; level < output.levels; ++level) {
    const Maps& maps = output.level[level];
    for (int64_t image = 0; image < maps.batch; ++image) {
      const auto boxes = take_map(rest, footprints, level, image);
      if (maps.area() == 0) continue;
      const Extent extent = measure(boxes, footprints);
      const int64_t parts =
          parts_within(cycles_of_job(extent.cycles, maps.area()), thread_share, maps.height);
      const std::vector<int> borders =
          balanced_rows(boxes, footprints, maps.height, cycles_of_job(0, maps.width) / cost, parts);
      // Where the tallest box would overflow the band, a job takes no more rows than fit.
      const int64_t max_rows = max_of<int64_t>(sizes.band_rows(maps.width, channel_step), 1);
      const int step = extent.ring() <= max_rows ? maps.height : static_cast<int>(max_rows);
      for (Span rows; rows.end < maps.height;) {
        rows = {rows.end, min_of(rows.end + step, *std::ranges::upper_bound(borders, rows.end))};
        for (int64_t channel = 0; channel < channels; channel += channel_step) {
          schedule.jobs.push_back({route, level, image, boxes, channel,
                                   min_of<int64_t>(channel_step, channels - channel), rows,
                                   Span{0, maps.width}, extent.band_height});
        }
      }
    }
  }
  return schedule;
}

}  // namespace DETOPS_ISA
}  // namespace detops
