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
// stored whole, and the bound on the ratio halves.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <vector>

#include "cpu/box_chunk.h"
#include "cpu/buffer.h"
#include "ops/nms/nms.h"

namespace detops {
inline namespace DETOPS_ISA {

// A candidate, repeated in every lane.
template <BoxShape Shape>
class Probe {
 public:
  using Coord = typename Shape::Coord;

  DETOPS_INLINE Probe(const Shape& box, Coord iou_threshold)
      : box_(Chunk<Shape>::repeating(box)), threshold_(iou_threshold) {}

  DETOPS_INLINE bool suppressed_by(const Chunk<Shape>& chunk) const {
    return true_lanes(box_.iou_with(chunk) > threshold_) != 0;
  }

 private:
  Chunk<Shape> box_;
  Vec<Coord> threshold_;
};

template <BoxShape Shape>
class BoxGrid {
 public:
  using Coord = typename Shape::Coord;

  // Prepares for up to `max_boxes` boxes like those of `sample`. Needs iou_threshold >= 0.
  void reset(std::span<const Shape> sample, int max_boxes, Coord iou_threshold) {
    const Coord t = grid_threshold(iou_threshold);
    min_ratio_ = min_size_ratio<Shape>(iou_threshold);
    max_ratio_ = 1 / min_ratio_;
    kept_inset_ = kRotated<Shape> ? 0 : max_of(t - Coord(0.5), Coord(0));
    probe_inset_ = clamp(t, Coord(0), Coord(0.5));

    per_width_ = 1 / median(sample, [](const Box<Coord>& box) { return box.width(); });
    per_height_ = 1 / median(sample, [](const Box<Coord>& box) { return box.height(); });
    const Coord cell_size = kCellSize * (1 - 2 * kept_inset_);
    for (int level = 0; level < kLevels; ++level) {
      const Coord scale = std::ldexp(1 / cell_size, (kTypicalLevel - level) * kOctavesPerLevel);
      levels_[level] = {per_width_ * scale, per_height_ * scale};
    }
    occupied_ = 0;

    const int bucket_bits = max_of<int>(std::bit_width(static_cast<unsigned>(max_boxes)) - 1, 8);
    bucket_shift_ = 32 - bucket_bits;
    const int buckets = level_list(kLevels) + (1 << bucket_bits);
    std::fill_n(buckets_.reserve(buckets), buckets, Bucket{});
    chunks_.reserve(max_boxes / 4 + 1)[0] = Chunk<Shape>::vacant();  // chunk 0 ends every list
    older_.assign(1, 0);
  }

  void insert(const Shape& shape) {
    if (!has_cells(shape)) return append(overflow_bucket(), shape);
    const Box<Coord> box = shape.bounds();
    const int level = level_of(size_of(box));
    occupied_ |= 1u << level;
    if (++levels_[level].boxes <= kFewBoxes) append(level_list(level), shape);
    const Rectangle cells = cells_of(box, kept_inset_, level);
    if (cells.area() > kMaxCells) return append(overflow_bucket(), shape);
    for (int y = cells.rows.begin; y < cells.rows.end; ++y) {
      for (int x = cells.columns.begin; x < cells.columns.end; ++x) {
        append(bucket_of(level, x, y), shape);
      }
    }
  }

  DETOPS_INLINE bool suppresses(const Shape& shape, const Probe<Shape>& probe) const {
    if (!has_cells(shape)) return any_suppresses(probe);
    const Box<Coord> box = shape.bounds();
    const Coord size = size_of(box);
    const unsigned from = ~0u << level_of(max_of(Coord(0), size * min_ratio_));
    const unsigned through = ~(~1u << level_of(min_of(kInfinity<Coord>, size * max_ratio_)));
    for (unsigned rest = occupied_ & from & through; rest != 0; rest &= rest - 1) {
      const int level = std::countr_zero(rest);
      const Rectangle cells = cells_of(box, probe_inset_, level);
      const int boxes = levels_[level].boxes;
      if (boxes <= kFewBoxes && boxes / Chunk<Shape>::kCapacity < cells.area()) {
        if (holds_suppressor(level_list(level), probe)) return true;
        continue;
      }
      if (cells.area() > std::ssize(older_)) return any_suppresses(probe);
      for (int y = cells.rows.begin; y < cells.rows.end; ++y) {
        for (int x = cells.columns.begin; x < cells.columns.end; ++x) {
          if (holds_suppressor(bucket_of(level, x, y), probe)) return true;
        }
      }
    }
    return holds_suppressor(overflow_bucket(), probe);
  }

  // Starts to fetch the bucket that `box` will most likely meet, and returns it for prefetch_chunk.
  DETOPS_INLINE int prefetch_bucket(const Box<Coord>& box) const {
    const int level = level_of(size_of(box));
    const Rectangle cells = cells_of(box, Coord(0.5), level);
    const int bucket = bucket_of(level, cells.columns.begin, cells.rows.begin);
    __builtin_prefetch(&buckets_[bucket]);
    return bucket;
  }

  DETOPS_INLINE void prefetch_chunk(int bucket) const {
    const auto* chunk = &chunks_[buckets_[bucket].newest];
    for (size_t byte = 0; byte < sizeof(*chunk); byte += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(chunk) + byte);
    }
  }

 private:
  static constexpr int kLevels = 31, kTypicalLevel = 15, kOctavesPerLevel = 4;
  // The side of a cell, in middle parts of a typical box. Wider vectors want fuller cells.
  static constexpr Coord kCellSize = Chunk<Shape>::kCapacity > 8 ? 4 : 2.5;
  static constexpr int kMaxCells = 64, kFewBoxes = 256;

  struct Level {
    Coord cells_per_x, cells_per_y;
    int boxes = 0;
  };

  struct Bucket {
    int newest = 0;
    int16_t vacant_lanes = 0;
    bool has_older = false;  // spares most searches a look at `older_`
  };

  template <class Measure>
  static Coord median(std::span<const Shape> boxes, Measure measure) {
    std::array<Coord, 63> values;
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = measure(boxes[i * boxes.size() / values.size()].bounds());
    }
    std::ranges::nth_element(values, values.begin() + values.size() / 2);
    return clamp<Coord>(values[values.size() / 2], 1e-15, 1e15);
  }

  DETOPS_INLINE Coord size_of(const Box<Coord>& box) const {
    return max_of(box.width() * per_width_, box.height() * per_height_);
  }

  // The typical level holds sizes from 1/4 to 4.
  static DETOPS_INLINE int level_of(Coord size) {
    const int octave =
        static_cast<int>(std::bit_cast<uint32_t>(static_cast<float>(size)) >> 23 & 255) - 127;
    const int from_lowest = octave + kOctavesPerLevel / 2 + kTypicalLevel * kOctavesPerLevel;
    return clamp(from_lowest, 0, kLevels * kOctavesPerLevel - 1) / kOctavesPerLevel;
  }

  // Every step rounds monotonically, so intervals that meet still share a cell.
  static DETOPS_INLINE Span cell_span(Coord low, Coord high, Coord inset, Coord cells_per_unit) {
    const auto cell = [&](Coord at) {
      return static_cast<int>(std::floor(clamp<Coord>(at * cells_per_unit, -1e9, 1e9)));
    };
    const Coord margin = (high - low) * inset;
    const int first = cell(low + margin), last = cell(high - margin);
    return {min_of(first, last), max_of(first, last) + 1};
  }

  DETOPS_INLINE Rectangle cells_of(const Box<Coord>& box, Coord inset, int level) const {
    return {cell_span(box.y1, box.y2, inset, levels_[level].cells_per_y),
            cell_span(box.x1, box.x2, inset, levels_[level].cells_per_x)};
  }

  // Bucket 0 takes the boxes that are too small or too large for cells. Every candidate meets them.
  static int overflow_bucket() { return 0; }

  // Each level also has one bucket with all its boxes, searched while they are too few for cells.
  static int level_list(int level) { return 1 + level; }

  DETOPS_INLINE int bucket_of(int level, int x, int y) const {
    const uint32_t hash = static_cast<uint32_t>(x) * 0xc13fa9a9u +
                          static_cast<uint32_t>(y) * 0x91e10da5u + level * 0x9e3779b9u;
    return static_cast<int>(level_list(kLevels) + (hash >> bucket_shift_));
  }

  DETOPS_INLINE void append(int index, const Shape& box) {
    Bucket& bucket = buckets_[index];
    if (bucket.vacant_lanes == 0) {
      const int fresh = static_cast<int>(older_.size());
      chunks_.grow(fresh + 1)[fresh] = Chunk<Shape>::vacant();
      older_.push_back(bucket.newest);
      bucket = {fresh, Chunk<Shape>::kCapacity, bucket.newest != 0};
    }
    chunks_[bucket.newest].set(--bucket.vacant_lanes, box);
  }

  bool any_suppresses(const Probe<Shape>& probe) const {
    return std::any_of(chunks_.data(), chunks_.data() + older_.size(),
                       [&](auto& chunk) { return probe.suppressed_by(chunk); });
  }

  DETOPS_INLINE bool holds_suppressor(int bucket, const Probe<Shape>& probe) const {
    for (int chunk = buckets_[bucket].newest; chunk != 0; chunk = older_[chunk]) {
      if (probe.suppressed_by(chunks_[chunk])) return true;
      if (!buckets_[bucket].has_older) break;
    }
    return false;
  }

  Coord min_ratio_, max_ratio_;  // of the sizes of two boxes that can suppress each other
  Coord kept_inset_,
      probe_inset_;               // the share of a side cut from each end, leaving the middle part
  Coord per_width_, per_height_;  // of the typical box
  std::array<Level, kLevels> levels_;
  unsigned occupied_;  // a bit per level
  int bucket_shift_;
  Buffer<Bucket> buckets_;
  Buffer<Chunk<Shape>> chunks_;
  std::vector<int> older_;  // the next chunk of the same bucket
};

}  // namespace DETOPS_ISA
}  // namespace detops
