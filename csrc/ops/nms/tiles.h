// Decides most of a large scene tile by tile, in parallel and in cache.
//
// Note [Tiles]
// A tile takes the boxes that touch it, in their order. It sees all that can suppress a box inside
// it, but not all that can suppress one across its border. So it has three decisions:
//
//   dropped    a kept box suppresses it
//   open       it crosses the border, or an open box would suppress it, or too many are open
//   kept       otherwise
//
// The first and last are final. An open box then depends only on other open boxes, so the plain
// greedy selection among those completes the exact result.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cpu/parallel.h"
#include "ops/nms/box_grid.h"
#include "ops/nms/nms.h"

namespace detops {
inline namespace DETOPS_ISA {

enum class Decision : uint8_t { kKept, kOpen, kDropped };  // where tiles differ, the greater counts

// Cuts an axis into strips that hold about equal numbers of boxes.
template <class Coord>
class Strips {
 public:
  static constexpr int kMax = 32;

  Strips(std::vector<Coord> centres, int count) : count_(count) {
    std::ranges::sort(centres);
    std::ranges::fill(borders_, kNaN<Coord>);
    for (int i = 1; i < count; ++i) borders_[i - 1] = centres[i * centres.size() / count];
  }

  DETOPS_INLINE Span touching(Coord low, Coord high) const {
    return {strip_of(low), strip_of(high) + 1};
  }

 private:
  DETOPS_INLINE int strip_of(Coord at) const {
    int strip = 0;
    for (int i = 0; i < count_; i += kLanes<Vec<Coord>>) {
      strip += std::popcount(true_lanes(load<Vec<Coord>>(borders_ + i) <= Vec<Coord>(at)));
    }
    return strip;
  }

  int count_;
  Coord borders_[kMax];
};

template <BoxShape Shape>
class Tiling {
 public:
  using Coord = typename Shape::Coord;

  // Returns a decision per box, or none where tiles would not pay.
  static std::vector<Decision> decide(std::span<const Shape> boxes,
                                      const Criterion<Shape>& criterion, int limit) {
    const int count = static_cast<int>(boxes.size());
    const int least = host.thread_count() > 1 ? kMinForThreads : kMinForCache;
    // A low limit stops the plain selection early, which tiles cannot do.
    if (count < least || limit < count / 4 || !criterion.is_local()) return {};
    std::vector<Shape> sample;
    for (int64_t i = 0; i < kSampleSize; ++i) {
      const Shape& box = boxes[i * count / kSampleSize];
      if (criterion.can_overlap(box)) sample.push_back(box);
    }
    if (sample.empty()) return {};
    const Tiling tiling(boxes, sample, criterion);
    return tiling.few_cross(sample) ? tiling.decide_all() : std::vector<Decision>{};
  }

 private:
  static constexpr int kMinForThreads = 1 << 14, kMinForCache = 1 << 17;
  static constexpr int kBoxesPerTile = 1 << 13, kSampleSize = 512;
  // Open boxes pile up on each other. Past this many, a tile stops searching them and keeps no
  // more.
  static constexpr int kMaxOpen = 4096;

  struct Member {
    int box;
    Decision decision;  // at first kKept, or kOpen if it crosses
  };

  struct Scratch {
    std::vector<Shape> boxes;
    BoxGrid<Shape> kept, open;
  };

  Tiling(std::span<const Shape> boxes, std::span<const Shape> sample,
         const Criterion<Shape>& criterion)
      : boxes_(boxes),
        criterion_(criterion),
        side_(clamp(static_cast<int>(std::ceil(std::sqrt(1.0 * boxes.size() / kBoxesPerTile))), 2,
                    Strips<Coord>::kMax)),
        across_(centres(sample, &Box<Coord>::x1, &Box<Coord>::x2), side_),
        down_(centres(sample, &Box<Coord>::y1, &Box<Coord>::y2), side_) {}

  static std::vector<Coord> centres(std::span<const Shape> boxes, Coord Box<Coord>::* low,
                                    Coord Box<Coord>::* high) {
    std::vector<Coord> values;
    constexpr Coord kLargest = std::numeric_limits<Coord>::max();
    for (const Shape& box : boxes) {
      values.push_back(clamp((box.bounds().*low + box.bounds().*high) / 2, -kLargest, kLargest));
    }
    return values;
  }

  DETOPS_INLINE Rectangle tiles_of(const Shape& shape) const {
    const Box<Coord> box = shape.bounds();
    return {down_.touching(box.y1, box.y2), across_.touching(box.x1, box.x2)};
  }

  // Open boxes are searched twice, the second time on one thread.
  bool few_cross(std::span<const Shape> sample) const {
    const auto crosses = [&](const Shape& box) { return tiles_of(box).area() > 1; };
    return 5 * std::ranges::count_if(sample, crosses) <= std::ssize(sample);
  }

  std::vector<Decision> decide_all() const {
    // Runs of boxes are binned in parallel, each in lists of its own.
    const int64_t count = std::ssize(boxes_), tiles = side_ * side_;
    const int64_t runs = threads_for(20.0 * count);
    std::vector<std::vector<Member>> lists(runs * tiles);
    std::atomic<bool> overflows = false;
    parallel_jobs<Stateless>(runs, 20.0 * count, [&](int64_t run, Stateless) {
      const Span some{static_cast<int>(count * run / runs),
                      static_cast<int>(count * (run + 1) / runs)};
      if (!bin_boxes(some, std::span(lists).subspan(run * tiles, tiles))) overflows = true;
    });
    if (overflows) return {};
    host.mark("detops route: tiles");

    parallel_jobs<Scratch>(tiles, 100.0 * count, [&](int64_t tile, Scratch& scratch) {
      std::vector<Member> members = std::move(lists[tile]);
      for (int64_t run = 1; run < runs; ++run) {
        members.insert(members.end(), lists[run * tiles + tile].begin(),
                       lists[run * tiles + tile].end());
      }
      if (!members.empty()) decide_tile(members, scratch);
      lists[tile] = std::move(members);
    });

    std::vector<Decision> decisions(count, Decision::kKept);
    for (const auto& members : std::span(lists).first(tiles)) {
      for (const auto [box, decision] : members) decisions[box] = max_of(decisions[box], decision);
    }
    return decisions;
  }

  // Lists each box in the tiles that it touches. Gives up if huge boxes make the lists too long.
  bool bin_boxes(Span some, std::span<std::vector<Member>> by_tile) const {
    int64_t room = int64_t{3} * some.size() + std::ssize(by_tile);
    for (auto& members : by_tile) members.reserve(some.size() / by_tile.size() * 5 / 4);
    for (int box = some.begin; box < some.end && room >= 0; ++box) {
      if (!criterion_.can_overlap(boxes_[box])) continue;
      const Rectangle tiles = tiles_of(boxes_[box]);
      room -= tiles.area();
      for (int y = tiles.rows.begin; y < tiles.rows.end; ++y) {
        for (int x = tiles.columns.begin; x < tiles.columns.end; ++x) {
          by_tile[y * side_ + x].push_back(
              {box, tiles.area() > 1 ? Decision::kOpen : Decision::kKept});
        }
      }
    }
    return room >= 0;
  }

  void decide_tile(std::span<Member> members, Scratch& scratch) const {
    auto& [boxes, kept, open] = scratch;
    const int count = static_cast<int>(members.size());
    boxes.resize(count);
    for (int i = 0; i < count; ++i) boxes[i] = boxes_[members[i].box];
    kept.reset(boxes, count, criterion_);
    open.reset(boxes, min_of(count, kMaxOpen), criterion_);

    for (int i = 0, opened = 0; i < count; ++i) {
      Decision& decision = members[i].decision;
      if (kept.suppresses(boxes[i])) {
        decision = Decision::kDropped;
      } else if (opened == kMaxOpen) {
        decision = Decision::kOpen;
      } else if (decision == Decision::kOpen || open.suppresses(boxes[i])) {
        decision = Decision::kOpen;
        open.insert(boxes[i]);
        ++opened;
      } else {
        kept.insert(boxes[i]);
      }
    }
  }

  std::span<const Shape> boxes_;
  Criterion<Shape> criterion_;
  int side_;  // tiles per axis
  Strips<Coord> across_, down_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
