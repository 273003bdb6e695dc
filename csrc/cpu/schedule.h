// Cuts the pooling of many boxes into jobs for threads.
//
// Note [Routes]
// Vectors run across channels, so a pixel's channels must be neighbours in memory. A job gets
// them that way by one of four routes, which all give the same bits:
//
//   in place   channels_last maps are read as they are. Separable pooling has a driver of its own
//              for that, in separable_channels_last.cpp.
//   narrow     channels_last maps with a few channels, like photographs, are read one vector per
//              pixel. The spare lanes read the next pixels and are dropped.
//   band       other maps are transposed, one Block of channels at a time, into a ring of rows
//              that slides down the map and stays in cache. Boxes are visited top to bottom.
//   plane      one channel at a time, where channels or boxes are too few to repay a transpose,
//              or a box is too large for a band.
//
// Many boxes of a few values each would not repay a schedule, so they are pooled *unplanned*: one
// by one, as they come. Their gradient is summed in that order too, so it rounds differently.
#pragma once

#include <span>
#include <vector>

#include "core/maps.h"
#include "cpu/buffer.h"
#include "cpu/parallel.h"

namespace detops {
inline namespace DETOPS_ISA {

// The pixels that a box touches.
struct Footprint {
  // Boxes whose top rows are this close are visited left to right.
  static constexpr int kBucketRows = 8;

  int level = 0;
  int64_t image = 0;
  Span rows, columns;
  double cycles = 0;  // to pool one channel

  bool empty() const { return rows.empty() || columns.empty(); }

  // The top row, rounded down to its bucket. In spatial_order, neither this box nor a later one on
  // the same map touches a higher row.
  int row_bucket() const { return rows.begin & -kBucketRows; }

  // Orders the maps of a pyramid by level, then image.
  int64_t map_index(int64_t images) const { return level * images + image; }
};

double total_cycles(std::span<const Footprint> footprints);

// The boxes by level, image, row bucket and left edge.
std::vector<int64_t> spatial_order(std::span<const Footprint> footprints);

inline bool are_tiny_boxes(const Maps& pooled) {
  return pooled.batch >= 1024 && pooled.channels * pooled.area() <= 16;
}

enum class Route { kInPlace, kNarrow, kBand, kPlane };

// What a kernel offers besides bands.
struct Routes {
  Route direct = Route::kInPlace;  // or kNarrow: the one way in which it reads channels_last
  int plane_cost = 3;              // the relative cost of a plane: 1 if it vectorises along rows
};

// What decides how much scratch a route needs.
struct PackSizes {
  int lanes, vector_lanes;  // of a Block, and of one vector
  int lane_bytes;
  int64_t packs_per_box;  // its bins, and the kernel's workspace

  bool bins_fit_blocks() const { return packs_per_box <= kMaxBinBytes / (lanes * lane_bytes); }

  // The most rows that a band of `channels` may hold.
  int64_t band_rows(int width, int channels) const {
    return kMaxPixelBytes / (int64_t{max_of(width, 1)} * channels * lane_bytes);
  }
};

struct Job {
  Route route;
  int level;
  int64_t image;
  std::span<const int64_t> boxes;
  int64_t first_channel, channels;
  Span rows, columns;  // all that the job reads or writes of its map
  int band_height;     // the most rows in use at once
};

class Schedule {
 public:
  // Every (box, channel) is in one job.
  static Schedule for_forward(const Pyramid& input, std::span<const Footprint> footprints,
                              Routes routes, PackSizes sizes);

  // Every element of the maps is in one job, with all the boxes that may touch it. Their order
  // does not depend on the number of threads, so neither do the sums.
  static Schedule for_backward(const Pyramid& output, std::span<const Footprint> footprints,
                               PackSizes sizes);

  std::vector<Job> jobs;
  double cycles = 0;

 private:
  explicit Schedule(std::span<const Footprint> footprints) : order_(spatial_order(footprints)) {}

  std::vector<int64_t> order_;  // jobs point into it
};

}  // namespace DETOPS_ISA
}  // namespace detops
