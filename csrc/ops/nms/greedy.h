// The greedy selection among boxes of one label that are already in order.
#pragma once

#include <span>
#include <vector>

#include "ops/nms/box_grid.h"

namespace detops {
inline namespace DETOPS_ISA {

// Keeps its memory from one group of boxes to the next.
template <BoxShape Shape>
class Greedy {
 public:
  // Returns the positions in `boxes` of the first `limit` that are kept.
  std::span<const int> select(std::span<const Shape> boxes, const Criterion<Shape>& criterion,
                              int limit) {
    boxes_ = boxes;
    criterion_ = criterion;
    limit_ = min_of(limit, static_cast<int>(boxes.size()));
    kept_.reserve(limit_);
    kept_count_ = listed_ = 0;
    list_.reserve(ceil_div(limit_, kChunk));

    int next = scan_list(0, kLongestList);
    if (kept_count_ < limit_ && criterion.is_local() && grid_repays(next)) {
      fill_grid();
      scan_grid(next);
    } else {
      scan_list(next, limit_);
    }
    return {kept_.data(), static_cast<size_t>(kept_count_)};
  }

 private:
  static constexpr int kChunk = Chunk<Shape>::kCapacity;
  static constexpr int kPrefetchDistance = 8;

  // Tests candidates against every kept box until `longest` are listed. Returns the next one.
  DETOPS_FLATTEN int scan_list(int next, int longest) {
    for (; next < std::ssize(boxes_) && kept_count_ < limit_ && listed_ < longest; ++next) {
      const Shape& box = boxes_[next];
      if (criterion_.can_overlap(box)) {
        if (first_suppressor(list_.data(), ceil_div(listed_, kChunk), box, criterion_) >= 0)
          continue;
        if (listed_ % kChunk == 0) list_[listed_ / kChunk] = Chunk<Shape>::vacant();
        list_[listed_ / kChunk].set(listed_ % kChunk, box);
        ++listed_;
      }
      kept_[kept_count_++] = next;
    }
    return next;
  }

  // A grid costs most for the boxes that it stores, so the list lasts longer where many are kept.
  bool grid_repays(int next) const {
    constexpr int kChunksPerInsert = 36;  // a list tests this many in the time of one insert
    const double rest = static_cast<double>(std::ssize(boxes_) - next);
    const double share_kept = static_cast<double>(listed_) / next;
    const double mean_length = listed_ + min_of<double>(share_kept * rest, limit_ - listed_) / 2;
    return rest >= kLongestList &&
           mean_length > kLongestList + share_kept * kChunksPerInsert * kChunk;
  }

  void fill_grid() {
    sample_.clear();
    for (int i = 0; i < kept_count_; ++i) {
      if (criterion_.can_overlap(boxes_[kept_[i]])) sample_.push_back(boxes_[kept_[i]]);
    }
    grid_.reset(sample_, limit_, criterion_);
    for (const Shape& box : sample_) grid_.insert(box);
  }

  DETOPS_FLATTEN void scan_grid(int next) {
    const int count = static_cast<int>(boxes_.size());
    int buckets_ahead[kPrefetchDistance] = {};
    for (; next < count && kept_count_ < limit_; ++next) {
      int& bucket = buckets_ahead[next % kPrefetchDistance];
      grid_.prefetch_chunk(bucket);
      bucket = grid_.home_bucket(boxes_[min_of(next + 2 * kPrefetchDistance, count - 1)]);
      grid_.prefetch_bucket(bucket);
      const Shape& box = boxes_[next];
      if (criterion_.can_overlap(box)) {
        if (grid_.suppresses(box)) continue;
        grid_.insert(box);
      }
      kept_[kept_count_++] = next;
    }
  }

  std::span<const Shape> boxes_;
  Criterion<Shape> criterion_;
  int limit_;
  Buffer<int> kept_;
  int kept_count_;
  Buffer<Chunk<Shape>> list_;
  int listed_;
  std::vector<Shape> sample_;
  BoxGrid<Shape> grid_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
