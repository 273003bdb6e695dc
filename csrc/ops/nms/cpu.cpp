#include "cpu/radix_sort.h"
#include "ops/nms/greedy.h"
#include "ops/nms/owners.h"
#include "ops/nms/ranker.h"
#include "ops/nms/tiles.h"

namespace detops {
namespace {

constexpr double kCyclesPerCandidate = 100;

// Splits a row's candidates by label, and keeps each group in order.
class LabelGroups {
 public:
  DETOPS_OUTLINE void split(const Candidates& candidates, int64_t row, std::span<const int> order) {
    const int count = static_cast<int>(order.size());
    Keyed<int64_t>* items = items_.reserve(int64_t{2} * count);
    for (int rank = 0; rank < count; ++rank)
      items[rank] = {candidates.label(row, order[rank]), rank};
    sorted_ = radix_sort(items, items + count, count);
    int* members = members_.reserve(count);
    starts_.clear();
    for (int i = 0; i < count; ++i) {
      if (i == 0 || sorted_[i].key != sorted_[i - 1].key) starts_.push_back(i);
      members[i] = order[sorted_[i].index];
    }
    starts_.push_back(count);
  }

  int64_t count() const { return std::ssize(starts_) - 1; }

  std::span<const int> members(int64_t group) const {
    return {members_.data() + starts_[group], members_.data() + starts_[group + 1]};
  }

  // Of a group's i-th member, in the order of the whole row.
  int rank(int64_t group, int i) const { return sorted_[starts_[group] + i].index; }

 private:
  Buffer<Keyed<int64_t>> items_;
  const Keyed<int64_t>* sorted_;
  Buffer<int> members_;
  std::vector<int> starts_;
};

// Hides the shape, so that only ShapeSuppressor is compiled for each. Keeps its memory from one
// group to the next.
class GroupSuppressor {
 public:
  virtual ~GroupSuppressor() = default;

  // `members` are the indices of the group's candidates, best first. Returns the positions in
  // `members` of those that are kept.
  virtual std::span<const int> select(const Suppress& task, int64_t row,
                                      std::span<const int> members) = 0;
};

template <BoxShape Shape>
class ShapeSuppressor final : public GroupSuppressor {
 public:
  std::span<const int> select(const Suppress& task, int64_t row,
                              std::span<const int> members) override {
    const Candidates candidates = task.candidates;
    const int64_t first_box = candidates.first_box(row);
    const int count = static_cast<int>(members.size());
    const std::span<Shape> boxes(boxes_.reserve(count), count);
    const auto gather = [&](int64_t i, Stateless = {}) {
      boxes[i] = candidates.box<Shape>(first_box, members[i]);
    };
    if (count < kManyBoxes) {
      for (int i = 0; i < count; ++i) gather(i);
    } else {
      parallel_for(count, 10, gather);
    }
    const std::span<const int> kept = select(boxes, task.criterion<Shape>(), task.limit);
    if (task.owners)
      search_.write_owners(boxes, members, kept, task.criterion<Shape>(), task.owners);
    return kept;
  }

 private:
  static constexpr int kManyBoxes = 1 << 14;  // below this, threads cost more than they gather

  std::span<const int> select(std::span<const Shape> boxes, const Criterion<Shape>& criterion,
                              int limit) {
    std::vector<Decision> decisions;
    // Scenes of the other shapes are seldom large enough to repay the time to compile their tiles.
    if constexpr (AxisAligned<Shape> || kIs<Shape, RotatedBox>) {
      decisions = Tiling<Shape>::decide(boxes, criterion, limit);
    }
    if (decisions.empty()) return greedy_.select(boxes, criterion, limit);

    const std::span<const int> open = list(decisions, Decision::kOpen);
    const std::span<Shape> rest(open_boxes_.reserve(std::ssize(open)), open.size());
    for (size_t i = 0; i < open.size(); ++i) rest[i] = boxes[open[i]];
    for (const int i : greedy_.select(rest, criterion, limit)) {
      decisions[open[i]] = Decision::kKept;
    }
    const std::span<const int> kept = list(decisions, Decision::kKept);
    return kept.first(min_of<size_t>(kept.size(), limit));
  }

  std::span<const int> list(std::span<const Decision> decisions, Decision wanted) {
    int* end = listed_.reserve(std::ssize(decisions));
    for (int i = 0; i < std::ssize(decisions); ++i) {
      *end = i;
      end += decisions[i] == wanted;
    }
    return {listed_.data(), end};
  }

  Buffer<int> listed_;
  Buffer<Shape> boxes_, open_boxes_;
  Greedy<Shape> greedy_;
  OwnerSearch<Shape> search_;
};

// One thread's suppressor, for whichever shape the task has.
class AnySuppressor {
 public:
  std::span<const int> select(const Suppress& task, int64_t row, std::span<const int> members) {
    if (!suppressor_) {
      task.candidates.with_shape(SuppressedShapes{}, [&]<class Shape>(Shape) {
        suppressor_ = std::make_unique<ShapeSuppressor<Shape>>();
      });
    }
    return suppressor_->select(task, row, members);
  }

 private:
  std::unique_ptr<GroupSuppressor> suppressor_;
};

class RowSuppressor {
 public:
  // A low limit is mostly reached among the best few candidates, so only those are sorted at first.
  void suppress(const Suppress& task, int64_t row) {
    constexpr int kFewest = 1024, kGrowth = 8;
    for (int64_t wanted = max_of<int64_t>(int64_t{kGrowth} * task.limit, kFewest);;
         wanted *= kGrowth) {
      const Ranking ranking = ranker_.rank(task.candidates, row, wanted);
      task.counts[row] = select(task, row, ranking.order);
      if (ranking.complete || task.counts[row] == task.limit) return;
    }
  }

 private:
  // Returns how many it kept.
  int select(const Suppress& task, int64_t row, std::span<const int> order) {
    int64_t* kept = task.kept + row * task.kept_stride;
    int count = 0;
    if (task.candidates.labelled()) {
      const bool* survives = survivors_by_label(task, row, order);
      for (size_t rank = 0; rank < order.size() && count < task.limit; ++rank) {
        if (survives[rank]) kept[count++] = order[rank];
      }
    } else {
      for (const int rank : whole_.select(task, row, order)) kept[count++] = order[rank];
    }
    return count;
  }

  // Returns a flag per rank.
  const bool* survivors_by_label(const Suppress& task, int64_t row, std::span<const int> order) {
    groups_.split(task.candidates, row, order);
    bool* survives = survives_.reserve(std::ssize(order));
    std::fill_n(survives, order.size(), false);
    const double cycles = kCyclesPerCandidate * order.size() / max_of<int64_t>(groups_.count(), 1);
    parallel_for<AnySuppressor>(groups_.count(), cycles, [&](int64_t group, auto& suppressor) {
      for (const int i : suppressor.select(task, row, groups_.members(group))) {
        survives[groups_.rank(group, i)] = true;
      }
    });
    return survives;
  }

  Ranker ranker_;
  AnySuppressor whole_;
  LabelGroups groups_;
  Buffer<bool> survives_;
};

}  // namespace

template <>
void Suppress::run<kTarget>(Context&) const {
  parallel_for<RowSuppressor>(
      candidates.rows, kCyclesPerCandidate * candidates.count,
      [&](int64_t row, auto& suppressor) { suppressor.suppress(*this, row); });
}

template <>
void ListSelections::run<kTarget>(Context&) const {
  const ListSelections task = *this;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t image = row / classes, count = ends[row] - start(row);
    for (int64_t position = 0; position < count; ++position) task.write(row, image, position);
  }
}

}  // namespace detops
