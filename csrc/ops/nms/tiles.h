// Decides most of a large scene tile by tile, in parallel and in cache.
//
// Note [Tiles]
// A tile takes the boxes that touch it, in their order. It sees all that can suppress a box inside
// it, but not all that can suppress one across its border. So it has three verdicts:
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

#include "ops/nms/box_grid.h"
#include "ops/nms/nms.h"

namespace detops {
inline namespace DETOPS_ISA {

enum class Verdict : uint8_t { kKept, kOpen, kDropped };  // where tiles differ, the greater counts

// Cuts an axis into strips that hold about equal numbers of boxes.
template <class Real>
class Strips {
 public:
  static constexpr int kMost = 32;

  Strips(std::vector<Real> centres, int count) : count_(count) {
    std::ranges::sort(centres);
    std::ranges::fill(borders_, kNaN<Real>);
    for (int i = 1; i < count; ++i) borders_[i - 1] = centres[i * centres.size() / count];
  }

  DETOPS_INLINE Span touching(Real low, Real high) const {
    return {strip_of(low), strip_of(high) + 1};
  }

 private:
  DETOPS_INLINE int strip_of(Real at) const {
    int strip = 0;
    for (int i = 0; i < count_; i += kLanes<Vec<Real>>) {
      strip += std::popcount(true_lanes(load<Vec<Real>>(borders_ + i) <= Vec<Real>(at)));
    }
    return strip;
  }

  int count_;
  Real borders_[kMost];
};

template <class Shape>
class Tiling {
 public:
  using Real = typename Shape::Number;

  // Returns a verdict per box, or none where tiles would not pay.
  static std::vector<Verdict> decide(std::span<const Shape> boxes, Real iou_threshold, int limit) {
    const int count = static_cast<int>(boxes.size());
    const int least = host::thread_count() > 1 ? kLeastForThreads : kLeastForCache;
    // A low limit stops the plain selection early, which tiles cannot do.
    if (count < least || limit < count / 4 || iou_threshold < 0) return {};
    std::vector<Shape> sample;
    for (int64_t i = 0; i < kSampleSize; ++i) {
      const Shape& box = boxes[i * count / kSampleSize];
      if (takes_part(box, iou_threshold)) sample.push_back(box);
    }
    if (sample.empty()) return {};
    const Tiling tiling(boxes, sample, iou_threshold);
    return tiling.few_cross(sample) ? tiling.decide_all() : std::vector<Verdict>{};
  }

 private:
  static constexpr int kLeastForThreads = 1 << 14, kLeastForCache = 1 << 17;
  static constexpr int kBoxesPerTile = 1 << 13, kSampleSize = 512;
  // Open boxes pile up on each other. Past this many, a tile stops searching them and keeps no
  // more.
  static constexpr int kMostOpen = 4096;

  struct Member {
    int box;
    Verdict verdict;  // at first kKept, or kOpen if it crosses
  };

  struct Scratch {
    std::vector<Shape> boxes;
    BoxGrid<Shape> kept, open;
  };

  Tiling(std::span<const Shape> boxes, std::span<const Shape> sample, Real iou_threshold)
      : boxes_(boxes),
        threshold_(iou_threshold),
        side_(clamp(static_cast<int>(std::ceil(std::sqrt(1.0 * boxes.size() / kBoxesPerTile))), 2,
                    Strips<Real>::kMost)),
        across_(centres(sample, &Box<Real>::x1, &Box<Real>::x2), side_),
        down_(centres(sample, &Box<Real>::y1, &Box<Real>::y2), side_) {}

  static std::vector<Real> centres(std::span<const Shape> boxes, Real Box<Real>::* low,
                                   Real Box<Real>::* high) {
    std::vector<Real> values;
    constexpr Real kLargest = std::numeric_limits<Real>::max();
    for (const Shape& box : boxes) {
      values.push_back(clamp((box.bounds().*low + box.bounds().*high) / 2, -kLargest, kLargest));
    }
    return values;
  }

  DETOPS_INLINE Rectangle tiles_of(const Shape& shape) const {
    const Box<Real> box = shape.bounds();
    return {down_.touching(box.y1, box.y2), across_.touching(box.x1, box.x2)};
  }

  // Open boxes are searched twice, the second time on one thread.
  bool few_cross(std::span<const Shape> sample) const {
    const auto crosses = [&](const Shape& box) { return tiles_of(box).area() > 1; };
    return 5 * std::ranges::count_if(sample, crosses) <= std::ssize(sample);
  }

  std::vector<Verdict> decide_all() const {
    // Runs of boxes are filed in parallel, each in lists of its own.
    const int64_t count = std::ssize(boxes_), tiles = side_ * side_,
                  runs = threads_for(20.0 * count);
    std::vector<std::vector<Member>> lists(runs * tiles);
    std::atomic<bool> overflows = false;
    parallel_jobs<Stateless>(runs, 20.0 * count, [&](int64_t run, Stateless) {
      const Span some{static_cast<int>(count * run / runs),
                      static_cast<int>(count * (run + 1) / runs)};
      if (!file(some, std::span(lists).subspan(run * tiles, tiles))) overflows = true;
    });
    if (overflows) return {};
    host::mark("detops route: tiles");

    parallel_jobs<Scratch>(tiles, 100.0 * count, [&](int64_t tile, Scratch& scratch) {
      std::vector<Member> members = std::move(lists[tile]);
      for (int64_t run = 1; run < runs; ++run) {
        members.insert(members.end(), lists[run * tiles + tile].begin(),
                       lists[run * tiles + tile].end());
      }
      if (!members.empty()) decide_tile(members, scratch);
      lists[tile] = std::move(members);
    });

    std::vector<Verdict> verdicts(count, Verdict::kKept);
    for (const auto& members : std::span(lists).first(tiles)) {
      for (const auto [box, verdict] : members) verdicts[box] = greater(verdicts[box], verdict);
    }
    return verdicts;
  }

  // Returns false if giants, which join every tile, would take memory out of proportion.
  bool file(Span some, std::span<std::vector<Member>> by_tile) const {
    int64_t room = int64_t{3} * some.size() + std::ssize(by_tile);
    for (auto& members : by_tile) members.reserve(some.size() / by_tile.size() * 5 / 4);
    for (int box = some.begin; box < some.end && room >= 0; ++box) {
      if (!takes_part(boxes_[box], threshold_)) continue;
      const Rectangle tiles = tiles_of(boxes_[box]);
      room -= tiles.area();
      for (int y = tiles.rows.begin; y < tiles.rows.end; ++y) {
        for (int x = tiles.columns.begin; x < tiles.columns.end; ++x) {
          by_tile[y * side_ + x].push_back(
              {box, tiles.area() > 1 ? Verdict::kOpen : Verdict::kKept});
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
    kept.reset(boxes, count, threshold_);
    open.reset(boxes, lesser(count, kMostOpen), threshold_);

    for (int i = 0, opened = 0; i < count; ++i) {
      const Probe<Shape> probe(boxes[i], threshold_);
      Verdict& verdict = members[i].verdict;
      if (kept.suppresses(boxes[i], probe)) {
        verdict = Verdict::kDropped;
      } else if (opened == kMostOpen) {
        verdict = Verdict::kOpen;
      } else if (verdict == Verdict::kOpen || open.suppresses(boxes[i], probe)) {
        verdict = Verdict::kOpen;
        open.insert(boxes[i]);
        ++opened;
      } else {
        kept.insert(boxes[i]);
      }
    }
  }

  std::span<const Shape> boxes_;
  Real threshold_;
  int side_;  // tiles per axis
  Strips<Real> across_, down_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
