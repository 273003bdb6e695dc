// Finds the best of the kept boxes that suppress each dropped one.
#pragma once

#include <span>
#include <vector>

#include "cpu/parallel.h"
#include "cpu/radix_sort.h"
#include "ops/nms/box_grid.h"

namespace detops {
inline namespace DETOPS_ISA {

// Keeps its memory from one group of boxes to the next.
template <BoxShape Shape>
class OwnerSearch {
 public:
  // boxes[i] is that of candidate members[i], and `kept` lists some of those i in order.
  void write_owners(std::span<const Shape> boxes, std::span<const int> members,
                    std::span<const int> kept, const Criterion<Shape>& criterion, int64_t* owners) {
    index(boxes, kept, criterion);
    const int count = static_cast<int>(boxes.size() - kept.size());
    Keyed<int>* dropped = dropped_.reserve(int64_t{2} * count);
    for (int i = 0, passed = 0; i < std::ssize(boxes); ++i) {
      if (passed < std::ssize(kept) && kept[passed] == i) {
        owners[members[i]] = members[i];
        ++passed;
      } else {
        dropped[i - passed] = {has_grid_ ? grid_.home_bucket(boxes[i]) : 0, i};
      }
    }
    // Neighbours search the same chunks, which then stay in the cache.
    if (has_grid_) dropped = radix_sort(dropped, dropped + count, count);
    parallel_for(count, 100, [&](int64_t k, Stateless) {
      const int i = dropped[k].index, ahead = dropped[min_of<int64_t>(k + 8, count - 1)].index;
      __builtin_prefetch(&boxes[ahead]);
      __builtin_prefetch(&members[ahead]);
      owners[members[i]] = members[kept[find(boxes[i])]];
    });
  }

 private:
  static constexpr int kChunk = Chunk<Shape>::kCapacity;

  void index(std::span<const Shape> boxes, std::span<const int> kept,
             const Criterion<Shape>& criterion) {
    const int count = static_cast<int>(kept.size());
    criterion_ = criterion;
    chunks_ = ceil_div(count, kChunk);
    std::fill_n(list_.reserve(chunks_), chunks_, Chunk<Shape>::vacant());
    sample_.clear();
    for (int i = 0; i < count; ++i) {
      if (!criterion.can_overlap(boxes[kept[i]])) continue;
      list_[i / kChunk].set(i % kChunk, boxes[kept[i]]);
      sample_.push_back(boxes[kept[i]]);
    }
    has_grid_ = std::ssize(sample_) > kLongestList && criterion.is_local();
    if (!has_grid_) return;
    grid_.reset(sample_, count, criterion);
    for (int i = 0; i < count; ++i) {
      if (criterion.can_overlap(boxes[kept[i]])) grid_.insert(boxes[kept[i]], i);
    }
  }

  // The position of its owner among the kept boxes. The grid must search every cell that a box
  // covers, while the list can stop at its first hit, which for a large box comes early. So the two
  // take turns, with budgets that grow.
  DETOPS_FLATTEN int find(const Shape& box) const {
    for (int64_t done = 0, budget = has_grid_ ? 64 : chunks_; done < chunks_; budget *= 4) {
      if (const int best = has_grid_ ? grid_.least_suppressor(box, budget) : -1; best >= 0)
        return best;
      const int chunks = static_cast<int>(min_of(budget, chunks_ - done));
      const int first = first_suppressor(&list_[done], chunks, box, criterion_);
      if (first >= 0) return static_cast<int>(done * kChunk + first);
      done += chunks;
    }
    throw std::logic_error("detops: a dropped box has no owner");
  }

  Criterion<Shape> criterion_;
  Buffer<Chunk<Shape>> list_;
  int chunks_;
  std::vector<Shape> sample_;
  bool has_grid_;
  BoxGrid<Shape> grid_;
  Buffer<Keyed<int>> dropped_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
