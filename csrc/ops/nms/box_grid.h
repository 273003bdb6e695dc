// A spatial index of kept boxes that never misses one that would suppress a candidate.
//
// Note [Box grid]
// Along an axis, IoU > t needs an overlap above t * max(a, b), for sides a and b. That bounds
//
//   the ratio of the sides:        t < a / b < 1 / t
//   the distance of the centres:   under max(1/2 - t, 0) * a + min(1/2, 1 - t) * b.
//
// So a kept box is stored in the cells that the middle part of it covers, and a candidate looks in
// the cells that the middle part of it covers, which from t = 1/2 up is just its centre.
//
// Cells have the shape of the typical box. Boxes far larger or smaller go to levels with cells of
// their own scale, so each is stored in a few cells only. Cells are hashed into buckets, so the
// extent of the image does not matter, and a collision only costs a test.
//
// A rotated box goes by its bounds. Its area is spread over them symmetrically, and at most twice
// as densely as an upright box's. So a candidate looks in the same middle part, a kept box is
// stored whole, and the bound on the ratio halves. A 3-D box has cells along z too. The metrics
// with a penalty never exceed the IoU, and so keep its bounds. All else takes t = 0: the bounds
// must meet. For every shape, the ratio of the areas lies between t and 1 / t too, which rules out
// whole levels.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "cpu/buffer.h"
#include "ops/nms/probe.h"

namespace detops {
inline namespace DETOPS_ISA {

// Up to about this many kept boxes, a plain list is faster than a grid.
inline constexpr int kLongestList = 192;

template <BoxShape Shape>
class BoxGrid {
 public:
  using Coord = typename Shape::Coord;

  // Prepares for up to `max_boxes` boxes like `boxes`. The criterion must be local.
  DETOPS_OUTLINE void reset(std::span<const Shape> boxes, int max_boxes,
                            const Criterion<Shape>& criterion) {
    criterion_ = criterion;
    const Coord t = criterion.grid_threshold();
    min_ratio_ = criterion.min_size_ratio();
    max_ratio_ = 1 / min_ratio_;
    min_area_ratio_ = criterion.min_area_ratio();
    kept_inset_ = kIs<Shape, RotatedBox> ? 0 : max_of(t - Coord(0.5), Coord(0));
    probe_inset_ = clamp(t, Coord(0), Coord(0.5));

    Sample sample;
    for (size_t i = 0; i < kSampleSize; ++i)
      sample[i] = extent_of(boxes[i * boxes.size() / kSampleSize]);
    for (int axis = 0; axis < kAxes; ++axis) per_side_[axis] = 1 / median_side(sample, axis);
    choose_levels(sample, max_boxes);
    const Coord cell_size = kCellSize * (1 - 2 * kept_inset_);
    for (int level = 0; level < kLevels; ++level) {
      const Coord scale = std::ldexp(1 / cell_size, (kTypicalLevel - level) * octaves_per_level());
      levels_[level] = {};
      for (int axis = 0; axis < kAxes; ++axis) {
        levels_[level].cells_per_unit[axis] = per_side_[axis] * scale;
      }
    }
    occupied_ = 0;

    const int bucket_bits = max_of<int>(std::bit_width(static_cast<unsigned>(max_boxes)) - 1, 8);
    bucket_shift_ = 32 - bucket_bits;
    const int buckets = level_list(kLevels) + (1 << bucket_bits);
    std::fill_n(buckets_.reserve(buckets), buckets, Bucket{});
    chunks_.reserve(max_boxes / 4 + 1)[0] = Chunk<Shape>::vacant();  // chunk 0 ends every list
    older_.assign(1, 0);
  }

  // For least_suppressor, every box needs a `number` that is not negative.
  DETOPS_FLATTEN void insert(const Shape& shape, int number = -1) {
    if (!has_cells(shape)) return append(overflow_bucket(), shape, number);
    const auto box = extent_of(shape);
    const int level = level_of(size_of(box));
    occupied_ |= 1u << level;
    levels_[level].least_area = min_of(levels_[level].least_area, shape.area());
    levels_[level].largest_area = max_of(levels_[level].largest_area, shape.area());
    if (++levels_[level].boxes <= kFewBoxes) append(level_list(level), shape, number);
    const Cells cells = cells_of(box, kept_inset_, level);
    if (cells.count() > kMaxCells) return append(overflow_bucket(), shape, number);
    any_cell(cells, level, [&](int bucket) {
      append(bucket, shape, number);
      return false;
    });
  }

  DETOPS_FLATTEN bool suppresses(const Shape& shape) const {
    const Search outcome = with_probe(shape, criterion_, [&](auto probe) {
      // If there are more cells to search than chunks in all, testing every chunk is cheaper.
      return search(shape, std::ssize(older_),
                    [&](int chunk) { return probe(chunks_[chunk]) != 0; });
    });
    return outcome == Search::kTooWide ? any_suppresses(shape) : outcome == Search::kStopped;
  }

  // The least number of a box that suppresses this one. -1 if none does, or the cells cannot tell,
  // or a level would take more than `max_cells` of them.
  DETOPS_FLATTEN int least_suppressor(const Shape& shape, int64_t max_cells) const {
    unsigned least = ~0u;
    const Search outcome = with_probe(shape, criterion_, [&](auto probe) {
      return search(shape, max_cells, [&](int chunk) {
        for (unsigned lanes = probe(chunks_[chunk]); lanes != 0; lanes &= lanes - 1) {
          least = min_of<unsigned>(least, numbers_[chunk][std::countr_zero(lanes)]);
        }
        return false;
      });
    });
    return outcome == Search::kTooWide ? -1 : static_cast<int>(least);
  }

  // The bucket that `shape` will most likely meet.
  DETOPS_INLINE int home_bucket(const Shape& shape) const {
    const auto box = extent_of(shape);
    const int level = level_of(size_of(box));
    const Cells cells = cells_of(box, Coord(0.5), level);
    return bucket_of(level, cells.x.first, cells.y.first, cells.z.first);
  }

  DETOPS_INLINE void prefetch_bucket(int bucket) const { __builtin_prefetch(&buckets_[bucket]); }

  DETOPS_INLINE void prefetch_chunk(int bucket) const {
    prefetch_object(chunks_[buckets_[bucket].newest]);
  }

 private:
  static constexpr int kLevels = 31, kTypicalLevel = 15;
  static constexpr int kAxes = kIs<Shape, Cuboid> ? 3 : 2;
  // The side of a cell, in middle parts of a typical box. Wider vectors want fuller cells.
  static constexpr Coord kCellSize = Chunk<Shape>::kCapacity > 8 ? 4 : 2.5;
  static constexpr Coord kLeastSpacings = 0.7;
  static constexpr int kMaxCells = 64, kFewBoxes = 256, kSampleSize = 63;

  using Sample = std::array<decltype(extent_of(Shape{})), kSampleSize>;

  struct Level {
    Coord cells_per_unit[kAxes];
    int boxes = 0;
    Coord least_area = kInfinity<Coord>, largest_area = 0;
  };

  // Cells are numbered modulo 2^32, as the hash takes them, so they may lie anywhere.
  struct CellRun {
    uint32_t first;
    int count;
  };

  struct Cells {
    CellRun x, y, z;

    DETOPS_INLINE int64_t count() const {
      const int64_t area = int64_t{x.count} * y.count;
      return kAxes == 2 ? area : min_of<int64_t>(area, INT32_MAX) * z.count;
    }
  };

  enum class Search { kComplete, kStopped, kTooWide };

  struct Bucket {
    int newest = 0;
    int16_t vacant_lanes = 0;
    bool has_older = false;  // spares most searches a look at `older_`
  };

  // Calls test(chunk) on the chunks that can hold a suppressor, until it returns true.
  template <class Test>
  DETOPS_INLINE Search search(const Shape& shape, int64_t max_cells, Test test) const {
    if (!has_cells(shape)) return Search::kTooWide;
    const auto in_bucket = [&](int bucket) { return any_chunk(bucket, test); };
    const auto box = extent_of(shape);
    const Coord size = size_of(box);
    const unsigned from = ~0u << level_of(max_of(Coord(0), size * min_ratio_));
    const unsigned through = ~(~1u << level_of(min_of(kInfinity<Coord>, size * max_ratio_)));
    for (unsigned rest = occupied_ & from & through; rest != 0; rest &= rest - 1) {
      const int level = std::countr_zero(rest);
      if (areas_rule_out(levels_[level], shape.area())) continue;
      const Cells cells = cells_of(box, probe_inset_, level);
      const int boxes = levels_[level].boxes;
      if (boxes <= kFewBoxes && boxes / Chunk<Shape>::kCapacity < cells.count()) {
        if (in_bucket(level_list(level))) return Search::kStopped;
        continue;
      }
      if (cells.count() > max_cells) return Search::kTooWide;
      if (any_cell(cells, level, in_bucket)) return Search::kStopped;
    }
    return in_bucket(overflow_bucket()) ? Search::kStopped : Search::kComplete;
  }

  DETOPS_INLINE bool areas_rule_out(const Level& level, Coord area) const {
    return level.largest_area < area * min_area_ratio_ || area < level.least_area * min_area_ratio_;
  }

  static Coord median_side(const Sample& sample, int axis) {
    std::array<Coord, kSampleSize> values;
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = sample[i].high(axis) - sample[i].low(axis);
    }
    std::ranges::nth_element(values, values.begin() + values.size() / 2);
    return clamp<Coord>(values[values.size() / 2], 1e-15, 1e15);
  }

  DETOPS_INLINE Coord size_of(const AxisAligned auto& box) const {
    const auto side = [&](int axis) { return (box.high(axis) - box.low(axis)) * per_side_[axis]; };
    return kAxes == 2 ? max_of(side(0), side(1))
                      : max_of(max_of(side(0), side(1)), side(kAxes - 1));
  }

  // Only a scene of very mixed sizes departs from the usual levels.
  void choose_levels(const Sample& sample, int max_boxes) {
    has_fine_levels_ = false;
    lowest_level_ = 0;
    const bool any_sizes_compete = min_area_ratio_ == 0;
    if ((kAxes == 2 && !any_sizes_compete) || !sizes_vary_widely(sample)) return;
    // The smallest boxes of a level crowd its cells. In three dimensions that soon costs more than
    // a search of several levels does.
    has_fine_levels_ = kAxes == 3;
    if (!any_sizes_compete) return;
    // A large box then searches every small cell that it covers. So no cell is smaller than the
    // room that a few boxes have, or most would be empty.
    const Coord least_size = min_of<Coord>(kLeastSpacings * spacing(sample, max_boxes), 1e9);
    for (Coord& per_side : per_side_) per_side /= max_of(least_size, Coord(1));
    lowest_level_ = level_of(min_of(least_size, Coord(1)));
  }

  // About how far apart `count` boxes like these lie, in sides of the typical box. It goes by
  // nearest neighbours, so a scene of a few clusters is not taken for a sparse one.
  Coord spacing(const Sample& sample, int count) const {
    std::array<Coord, kSampleSize> nearest;
    for (size_t i = 0; i < kSampleSize; ++i) {
      nearest[i] = kInfinity<Coord>;
      for (size_t j = 0; j < kSampleSize; ++j) {
        Coord distance = 0;
        for (int axis = 0; axis < kAxes; ++axis) {
          distance = max_of(distance,
                            std::abs(sample[i].low(axis) - sample[j].low(axis)) * per_side_[axis]);
        }
        if (j != i) nearest[i] = min_of(nearest[i], distance);
      }
    }
    std::ranges::nth_element(nearest, nearest.begin() + kSampleSize / 2);
    return 2 * nearest[kSampleSize / 2] * std::pow(Coord(kSampleSize) / count, Coord(1) / kAxes);
  }

  bool sizes_vary_widely(const Sample& sample) const {
    const auto is_atypical = [&](const auto& box) {
      return level_of(size_of(box)) != kTypicalLevel;
    };
    return std::ranges::count_if(sample, is_atypical) > kSampleSize / 16;
  }

  DETOPS_INLINE int octaves_per_level() const { return kAxes == 3 && has_fine_levels_ ? 1 : 4; }

  // The typical level holds sizes from 1/4 to 4, or if it is a fine one, from 1 to 2.
  DETOPS_INLINE int level_of(Coord size) const {
    const int octave =
        static_cast<int>(std::bit_cast<uint32_t>(static_cast<float>(size)) >> 23 & 255) - 127;
    const int steps = octaves_per_level() == 1 ? octave : (octave + 2) >> 2;
    return clamp(kTypicalLevel + steps, lowest_level_, kLevels - 1);
  }

  // Every step rounds monotonically, so intervals that meet still share a cell.
  static DETOPS_INLINE CellRun cell_run(Coord low, Coord high, Coord inset, Coord cells_per_unit) {
    const auto cell = [&](Coord at) {
      return static_cast<int64_t>(std::floor(clamp<Coord>(at * cells_per_unit, -1e18, 1e18)));
    };
    const Coord margin = (high - low) * inset;
    const int64_t first = cell(low + margin), last = cell(high - margin);
    return {static_cast<uint32_t>(min_of(first, last)),
            static_cast<int>(min_of<int64_t>(std::abs(last - first) + 1, INT32_MAX))};
  }

  DETOPS_INLINE Cells cells_of(const AxisAligned auto& box, Coord inset, int level) const {
    const auto along = [&](int axis) {
      return cell_run(box.low(axis), box.high(axis), inset, levels_[level].cells_per_unit[axis]);
    };
    return {along(0), along(1), kAxes == 2 ? CellRun{0, 1} : along(kAxes - 1)};
  }

  // Calls test(bucket) for each cell, until it passes.
  template <class Test>
  DETOPS_INLINE bool any_cell(const Cells& cells, int level, Test test) const {
    for (int z = 0; z < cells.z.count; ++z) {
      for (int y = 0; y < cells.y.count; ++y) {
        for (int x = 0; x < cells.x.count; ++x) {
          if (test(bucket_of(level, cells.x.first + x, cells.y.first + y, cells.z.first + z)))
            return true;
        }
      }
    }
    return false;
  }

  // Bucket 0 takes the boxes that are too small or too large for cells. Every candidate meets them.
  static int overflow_bucket() { return 0; }

  // Each level also has one bucket with all its boxes, searched while they are too few for cells.
  static int level_list(int level) { return 1 + level; }

  DETOPS_INLINE int bucket_of(int level, uint32_t x, uint32_t y, uint32_t z) const {
    const uint32_t hash = x * 0xc13fa9a9u + y * 0x91e10da5u + z * 0x4a8be923u + level * 0x9e3779b9u;
    return static_cast<int>(level_list(kLevels) + (hash >> bucket_shift_));
  }

  DETOPS_OUTLINE void add_chunk(Bucket& bucket, bool numbered) {
    const int fresh = static_cast<int>(older_.size());
    chunks_.grow(fresh + 1)[fresh] = Chunk<Shape>::vacant();
    if (numbered) numbers_.grow(fresh + 1);
    older_.push_back(bucket.newest);
    bucket = {fresh, Chunk<Shape>::kCapacity, bucket.newest != 0};
  }

  DETOPS_INLINE void append(int index, const Shape& box, int number) {
    Bucket& bucket = buckets_[index];
    if (bucket.vacant_lanes == 0) add_chunk(bucket, number >= 0);
    chunks_[bucket.newest].set(--bucket.vacant_lanes, box);
    if (number >= 0) numbers_[bucket.newest][bucket.vacant_lanes] = number;
  }

  DETOPS_FLATTEN bool any_suppresses(const Shape& shape) const {
    return first_suppressor(chunks_.data(), std::ssize(older_), shape, criterion_) >= 0;
  }

  template <class Test>
  DETOPS_INLINE bool any_chunk(int bucket, Test test) const {
    for (int chunk = buckets_[bucket].newest; chunk != 0; chunk = older_[chunk]) {
      if (test(chunk)) return true;
      if (!buckets_[bucket].has_older) break;
    }
    return false;
  }

  Criterion<Shape> criterion_;
  Coord min_ratio_, max_ratio_;  // of the sizes of two boxes that can suppress each other
  Coord min_area_ratio_;
  // The share of a side that is cut from each end, leaving the middle part.
  Coord kept_inset_, probe_inset_;
  Coord per_side_[kAxes];  // of the typical box
  std::array<Level, kLevels> levels_;
  bool has_fine_levels_;
  int lowest_level_;
  unsigned occupied_;  // a bit per level
  int bucket_shift_;
  Buffer<Bucket> buckets_;
  Buffer<Chunk<Shape>> chunks_;
  Buffer<std::array<int, Chunk<Shape>::kCapacity>> numbers_;
  std::vector<int> older_;  // the next chunk of the same bucket
};

}  // namespace DETOPS_ISA
}  // namespace detops
