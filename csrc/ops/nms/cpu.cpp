#include "cpu/radix_sort.h"
#include "ops/nms/greedy.h"
#include "ops/nms/owners.h"
#include "ops/nms/tiles.h"

namespace detops {
namespace {

constexpr double kCyclesPerCandidate = 100;

// Puts the admitted candidates of a row in the order of their visit.
class Ranker {
 public:
  std::span<const int> rank(const Candidates& candidates, int64_t row) {
    int count = 0;
    with_type(ComputeTypes{}, candidates.scores.dtype, [&]<class Score>(Score) {
      using Item = Keyed<ScoreKey<Score>>;
      auto* items = reinterpret_cast<Item*>(items_.reserve(candidates.count * sizeof(Item)));
      count = collect(candidates, candidates.scores.as<Score>() + row * candidates.count, items);
      auto* spare = reinterpret_cast<Item*>(spare_.reserve(count * sizeof(Item)));
      const Item* sorted = radix_sort(items, spare, count);
      int* order = order_.reserve(count);
      for (int i = 0; i < count; ++i) order[i] = sorted[i].index;
    });
    return {order_.data(), static_cast<size_t>(count)};
  }

 private:
  template <class Score>
  static int collect(const Candidates& candidates, const Score* scores,
                     Keyed<ScoreKey<Score>>* items) {
    const int total = candidates.count;
    if (!candidates.filtered) {
      for (int i = 0; i < total; ++i) items[i] = {score_key(scores[i]), i};
      return total;
    }
    // Few scores pass a threshold, so they are looked for 64 at a time.
    const Vec<Score> threshold(static_cast<Score>(candidates.score_threshold));
    int count = 0, start = 0;
    const auto admit = [&](int i) { items[count++] = {score_key(scores[i]), i}; };
    for (; start + 64 <= total; start += 64) {
      uint64_t passed = 0;
      DETOPS_UNROLL
      for (int i = 0; i < 64; i += kLanes<Vec<Score>>) {
        passed |= uint64_t{true_lanes(load<Vec<Score>>(scores + start + i) > threshold)} << i;
      }
      for (; passed != 0; passed &= passed - 1) admit(start + std::countr_zero(passed));
    }
    for (; start < total; ++start) {
      if (candidates.admits(scores[start])) admit(start);
    }
    return count;
  }

  Buffer<std::byte> items_, spare_;
  Buffer<int> order_;
};

template <BoxShape Shape>
class GroupSuppressor {
 public:
  // candidate(i) is the index of the group's i-th best. Returns the i that are kept.
  template <class Candidate>
  std::span<const int> select(const Suppress& task, int64_t row, int count, Candidate candidate) {
    const Candidates candidates = task.candidates;
    const int64_t first_box = candidates.first_box(row);
    const auto box = [&](int i) { return candidates.box<Shape>(first_box, candidate(i)); };
    const std::span<Shape> boxes(boxes_.reserve(count), count);
    if (count < kManyBoxes) {
      for (int i = 0; i < count; ++i) boxes[i] = box(i);
    } else {
      parallel_for(count, 10, [&](int64_t i, Stateless) { boxes[i] = box(i); });
    }
    const std::span<const int> kept = select(boxes, task.criterion<Shape>(), task.limit);
    if (task.owners == nullptr) return kept;

    for (int i = 0; i < count; ++i) task.owners[candidate(i)] = -1;
    for (const int i : kept) task.owners[candidate(i)] = candidate(i);
    search_.reset(std::ssize(kept), [&](int i) { return box(kept[i]); }, task.criterion<Shape>());
    parallel_for(count, kCyclesPerCandidate, [&](int64_t i, Stateless) {
      int64_t& owner = task.owners[candidate(i)];
      if (owner < 0) owner = candidate(kept[search_.find(box(i))]);
    });
    return kept;
  }

 private:
  static constexpr int kManyBoxes = 1 << 14;  // below this, threads cost more than they gather

  // It overwrites the boxes.
  std::span<const int> select(std::span<Shape> boxes, const Criterion<Shape>& criterion,
                              int limit) {
    std::vector<Decision> decisions = Tiling<Shape>::decide(boxes, criterion, limit);
    if (decisions.empty()) return greedy_.select(boxes, criterion, limit);

    const std::span<const int> open = list(decisions, Decision::kOpen);
    for (size_t i = 0; i < open.size(); ++i) boxes[i] = boxes[open[i]];
    for (const int i : greedy_.select(boxes.first(open.size()), criterion, limit)) {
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
  Buffer<Shape> boxes_;
  Greedy<Shape> greedy_;
  OwnerSearch<Shape> search_;
};

template <BoxShape Shape>
class RowSuppressor {
 public:
  void suppress(const Suppress& task, int64_t row) {
    const std::span<const int> order = ranker_.rank(task.candidates, row);
    int64_t* kept = task.kept + row * task.kept_stride;
    int count = 0;
    if (task.candidates.labelled()) {
      const bool* survives = survivors_by_label(task, row, order);
      for (size_t rank = 0; rank < order.size() && count < task.limit; ++rank) {
        if (survives[rank]) kept[count++] = order[rank];
      }
    } else {
      const int size = static_cast<int>(order.size());
      for (const int rank : whole_.select(task, row, size, [&](int i) { return order[i]; })) {
        kept[count++] = order[rank];
      }
    }
    task.counts[row] = count;
  }

 private:
  // Returns a flag per rank.
  const bool* survivors_by_label(const Suppress& task, int64_t row, std::span<const int> order) {
    const int count = static_cast<int>(order.size());
    Keyed<int64_t>* items = by_label_.reserve(int64_t{2} * count);
    for (int rank = 0; rank < count; ++rank) {
      items[rank] = {task.candidates.label(row, order[rank]), rank};
    }
    items = radix_sort(items, items + count, count);
    starts_.clear();
    for (int i = 0; i < count; ++i) {
      if (i == 0 || items[i].key != items[i - 1].key) starts_.push_back(i);
    }
    const int64_t groups = std::ssize(starts_);
    starts_.push_back(count);

    bool* survives = survives_.reserve(count);
    std::fill_n(survives, count, false);
    const double cycles_per_group = kCyclesPerCandidate * count / max_of<int64_t>(groups, 1);
    parallel_for<GroupSuppressor<Shape>>(
        groups, cycles_per_group, [&](int64_t g, auto& suppressor) {
          const Keyed<int64_t>* members = items + starts_[g];
          const auto candidate = [&](int i) { return order[members[i].index]; };
          for (const int i : suppressor.select(task, row, starts_[g + 1] - starts_[g], candidate)) {
            survives[members[i].index] = true;
          }
        });
    return survives;
  }

  Ranker ranker_;
  GroupSuppressor<Shape> whole_;
  Buffer<Keyed<int64_t>> by_label_;
  std::vector<int> starts_;
  Buffer<bool> survives_;
};

}  // namespace

template <>
void Suppress::run<kTarget>(Context&) const {
  candidates.with_shape(SuppressedShapes{}, [&]<class Shape>(Shape) {
    parallel_for<RowSuppressor<Shape>>(
        candidates.rows, kCyclesPerCandidate * candidates.count,
        [&](int64_t row, auto& suppressor) { suppressor.suppress(*this, row); });
  });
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
