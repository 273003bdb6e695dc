// Finds the best of the kept boxes that suppress a dropped one.
#pragma once

#include <span>
#include <vector>

#include "ops/nms/box_grid.h"

namespace detops {
inline namespace DETOPS_ISA {

template <BoxShape Shape>
class OwnerSearch {
 public:
  // kept(i) is the i-th best of `count` kept boxes.
  template <class Kept>
  void reset(int count, Kept kept, const Criterion<Shape>& criterion) {
    criterion_ = criterion;
    chunks_ = ceil_div(count, kChunk);
    std::fill_n(list_.reserve(chunks_), chunks_, Chunk<Shape>::vacant());
    boxes_.clear();
    positions_.clear();
    for (int i = 0; i < count; ++i) {
      const Shape box = kept(i);
      if (!criterion.can_overlap(box)) continue;
      list_[i / kChunk].set(i % kChunk, box);
      boxes_.push_back(box);
      positions_.push_back(i);
    }
    has_grid_ = std::ssize(boxes_) > kLongestList && criterion.threshold >= 0;
    if (!has_grid_) return;
    grid_.reset(boxes_, count, criterion);
    for (size_t i = 0; i < boxes_.size(); ++i) grid_.insert(boxes_[i], positions_[i]);
  }

  // The position among the kept boxes. There must be one that suppresses `box`.
  DETOPS_FLATTEN int find(const Shape& box) const {
    int best = has_grid_ ? grid_.least_suppressor(box) : -1;
    if (best < 0) best = first_suppressor(list_.data(), chunks_, box, criterion_);
    if (best < 0) throw std::logic_error("detops: a dropped box has no owner");
    return best;
  }

 private:
  static constexpr int kChunk = Chunk<Shape>::kCapacity;

  Criterion<Shape> criterion_;
  Buffer<Chunk<Shape>> list_;
  int chunks_;
  std::vector<Shape> boxes_;
  std::vector<int> positions_;
  bool has_grid_;
  BoxGrid<Shape> grid_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
