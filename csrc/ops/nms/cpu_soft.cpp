// Soft-NMS on one tree that is both the spatial index and the priority queue.
//
// Candidates are ordered by label, by size and then along a Z curve, and cut into leaves. A branch
// knows the bounds, the areas and the best candidate of each child, a child to a lane. A selection
// descends only where it may overlap enough to change a score, decays whole leaves, and updates the
// best candidates on the way back.
#include <span>
#include <vector>

#include "cpu/radix_sort.h"
#include "cpu/simd.h"
#include "ops/nms/soft_nms.h"

namespace detops {
namespace {

constexpr int kLeafBits = 5, kLeafSize = 1 << kLeafBits;
constexpr int kBranchBits = 4, kFanOut = 1 << kBranchBits;

// Moves the low 16 bits to the even places.
uint32_t spaced_out(uint32_t bits) {
  bits = (bits | bits << 8) & 0x00ff00ff;
  bits = (bits | bits << 4) & 0x0f0f0f0f;
  bits = (bits | bits << 2) & 0x33333333;
  return (bits | bits << 1) & 0x55555555;
}

// The admitted candidates by label, and within a label with neighbours close together.
template <class Coord>
IndexSorter<int> arrange(const Candidates& candidates) {
  IndexSorter<int> sorter(candidates.count);
  sorter.keep_if([&](int i) { return candidates.admits(candidates.scores.as<Coord>()[i]); });
  const int count = static_cast<int>(sorter.items().size());

  // The curve runs over ranks, which a far outlier cannot squeeze together.
  std::vector<uint32_t> curve(candidates.count);
  const auto box_of = [&](int i) { return candidates.box<Box<Coord>>(0, i); };
  for (int axis = 0; axis < 2; ++axis) {
    sorter.sort_by([&](int i) { return score_key(box_of(i).low(axis) + box_of(i).high(axis)); });
    for (int rank = 0; rank < count; ++rank) {
      curve[sorter.items()[rank].index] |= spaced_out((int64_t{rank} << 16) / count) << axis;
    }
  }

  // One far larger box would stretch the bounds of its leaf, so boxes are first grouped into size
  // classes, each of 8 octaves of area.
  const auto octave = [&](int i) {
    return std::bit_cast<uint32_t>(static_cast<float>(box_of(i).area())) >> 23 & 255;
  };
  int64_t octaves = 0;
  for (const auto& item : sorter.items()) octaves += octave(item.index);
  const int64_t typical = octaves / max_of(count, 1);
  sorter.sort_by([&](int i) { return (octave(i) - typical + 4) >> 3 << 32 | curve[i]; });
  sorter.sort_by([&](int i) { return candidates.label(0, i); });
  return sorter;
}

template <class Coord>
struct Best {
  Coord score;
  int index, slot;  // of the candidate: among all, and in the leaves
};

// Scored boxes, one to a lane.
template <class Coord, int kCount>
struct alignas(kCacheLine) Lanes {
  using V = Vec<Coord>;

  Coord x1[kCount], y1[kCount], x2[kCount], y2[kCount], score[kCount];
  int index[kCount];

  template <class Pack = Coord>
  DETOPS_INLINE Box<Pack> box(int i) const {
    return {load<Pack>(x1 + i), load<Pack>(y1 + i), load<Pack>(x2 + i), load<Pack>(y2 + i)};
  }

  void set_box(int i, const Box<Coord>& box) {
    x1[i] = box.x1;
    y1[i] = box.y1;
    x2[i] = box.x2;
    y2[i] = box.y2;
  }

  // The one with the highest score, and of those the lowest index.
  DETOPS_INLINE int best_lane() const {
    V most = load<V>(score);
    for (int i = kLanes<V>; i < kCount; i += kLanes<V>) most = max_of(most, load<V>(score + i));
    const Coord top = most.largest_lane();
    unsigned tied = 0;
    for (int i = 0; i < kCount; i += kLanes<V>)
      tied |= true_lanes(load<V>(score + i) == V(top)) << i;
    int best = std::countr_zero(tied);
    if (top == -kInfinity<Coord>) return best;
    while ((tied &= tied - 1) != 0) {
      if (index[std::countr_zero(tied)] < index[best]) best = std::countr_zero(tied);
    }
    return best;
  }
};

// What some boxes cover, and the range of their areas.
template <class Coord>
struct Extent {
  static constexpr Coord kFar = kInfinity<Coord>;

  Box<Coord> bounds{kFar, kFar, -kFar, -kFar};
  Coord min_area = kFar, max_area = 0;

  void include(const Extent& other) {
    *this = {bounds.hull(other.bounds), min_of(min_area, other.min_area),
             max_of(max_area, other.max_area)};
  }
};

template <class Decay>
class DecayTree {
 public:
  using Coord = typename Decay::Coord;

  DecayTree(const Candidates& candidates, Decay decay)
      : decay_(decay), harmless_iou_(decay.harmless_iou() * Coord(0.999)) {
    const IndexSorter<int> sorter = arrange<Coord>(candidates);
    const std::span items = sorter.items();
    for (int slot = 0; slot < std::ssize(items); ++slot) {
      if (slot == 0 || items[slot].key != items[slot - 1].key) label_starts_.push_back(slot);
    }
    label_starts_.push_back(static_cast<int>(items.size()));

    int64_t nodes = max_of<int64_t>(ceil_div(std::ssize(items), kLeafSize), 1);
    leaves_.reserve(nodes);
    do {
      nodes = ceil_div(nodes, kFanOut);
      branches_.emplace_back(nodes);
    } while (nodes > 1);
    build(top_level(), 0, candidates, items);
    best_ = best_of(top_level(), 0);
  }

  // Its score is Decay::kOut once none is left.
  Best<Coord> best() const { return best_; }

  void select_best() {
    const int slot = best_.slot;
    if (top_level() > 2) prefetch_runner_up();
    Leaf& leaf = leaves_[slot / kLeafSize];
    leaf.score[slot % kLeafSize] = Decay::kOut;
    const auto next_label = std::ranges::upper_bound(label_starts_, slot);
    best_ =
        visit(top_level(), 0, {leaf.box(slot % kLeafSize), slot, {next_label[-1], *next_label}});
  }

 private:
  using V = Vec<Coord>;
  using Leaf = Lanes<Coord, kLeafSize>;

  // A lane has a child's bounds and its best candidate.
  struct Branch : Lanes<Coord, kFanOut> {
    Coord min_area[kFanOut], max_area[kFanOut];
    int slot[kFanOut];

    void set_best(int i, const Best<Coord>& best) {
      this->score[i] = best.score;
      this->index[i] = best.index;
      slot[i] = best.slot;
    }
  };

  struct Selection {
    Box<Coord> box;
    int slot;
    Span label;  // the slots that it can decay
  };

  // Leaves are level 0. A node has 2^slot_bits(level) slots.
  static int slot_bits(int level) { return kLeafBits + kBranchBits * level; }
  int top_level() const { return static_cast<int>(branches_.size()); }
  Branch& branch_at(int level, int node) const { return branches_[level - 1][node]; }

  Extent<Coord> build(int level, int node, const Candidates& candidates,
                      std::span<const Keyed<int64_t>> items) {
    Extent<Coord> extent;
    if (level == 0) {
      Leaf& leaf = leaves_[node] = {};
      std::ranges::fill(leaf.score, Decay::kOut);
      for (int i = 0, slot = node * kLeafSize; i < kLeafSize && slot < std::ssize(items);
           ++i, ++slot) {
        const int index = leaf.index[i] = items[slot].index;
        const auto box = candidates.box<Box<Coord>>(0, index);
        leaf.set_box(i, box);
        leaf.score[i] = candidates.scores.as<Coord>()[index];
        if (box.finite() && !box.inverted()) extent.include({box, box.area(), box.area()});
      }
      return extent;
    }
    Branch& branch = branch_at(level, node);
    for (int i = 0, child = node * kFanOut; i < kFanOut; ++i, ++child) {
      const bool exists = int64_t{child} << slot_bits(level - 1) < std::ssize(items);
      const auto part = exists ? build(level - 1, child, candidates, items) : Extent<Coord>{};
      branch.set_box(i, part.bounds);
      branch.min_area[i] = part.min_area;
      branch.max_area[i] = part.max_area;
      branch.set_best(i, exists ? best_of(level - 1, child) : Best<Coord>{Decay::kOut, 0, 0});
      extent.include(part);
    }
    return extent;
  }

  DETOPS_INLINE Best<Coord> best_of(int level, int node) const {
    if (level == 0) {
      const Leaf& leaf = leaves_[node];
      const int i = leaf.best_lane();
      return {leaf.score[i], leaf.index[i], node * kLeafSize + i};
    }
    const Branch& branch = branch_at(level, node);
    const int i = branch.best_lane();
    return {branch.score[i], branch.index[i], branch.slot[i]};
  }

  DETOPS_INLINE void prefetch_node(int level, int node) const {
    if (level == 0) return prefetch_object(leaves_[node]);
    prefetch_object(branch_at(level, node));
  }

  // The best of the root's other children is most likely the next to be selected.
  void prefetch_runner_up() {
    Branch& root = branch_at(top_level(), 0);
    root.score[best_.slot >> slot_bits(top_level() - 1)] = Decay::kOut;  // until visit sets it
    const int slot = root.slot[root.best_lane()];
    prefetch_node(1, slot >> slot_bits(1));
    prefetch_node(0, slot >> slot_bits(0));
  }

  // Returns the node's new best.
  Best<Coord> visit(int level, int node, const Selection& selection) {
    if (level == 0) {
      decay_leaf(node, selection);
      return best_of(0, node);
    }
    Branch& branch = branch_at(level, node);
    const unsigned children = affected_children(level, node, selection);
    for (unsigned rest = children & (children - 1); rest != 0; rest &= rest - 1) {
      prefetch_node(level - 1, node * kFanOut + std::countr_zero(rest));
    }
    for (unsigned rest = children; rest != 0; rest &= rest - 1) {
      const int i = std::countr_zero(rest);
      branch.set_best(i, visit(level - 1, node * kFanOut + i, selection));
    }
    return best_of(level, node);
  }

  DETOPS_INLINE unsigned affected_children(int level, int node, const Selection& selection) const {
    const Branch& branch = branch_at(level, node);
    const Box<V> box{selection.box.x1, selection.box.y1, selection.box.x2, selection.box.y2};
    unsigned near = 0;
    for (int i = 0; i < kFanOut; i += kLanes<V>) {
      // An upper bound on the selected box's IoU with any box under a child: the most that the two
      // can share, over the least that they can cover together.
      const V shared =
          min_of(intersection(box, branch.template box<V>(i)), load<V>(branch.max_area + i));
      const V covered = max_of(box.area(), load<V>(branch.min_area + i));
      const auto open = load<V>(branch.score + i) > V(Decay::kOut);
      near |= true_lanes((shared > V(harmless_iou_) * covered) & open) << i;
    }
    const auto children_with = [&](Span slots) {
      const auto child = [&](int slot) { return (slot >> slot_bits(level - 1)) - node * kFanOut; };
      return (1u << clamp(child(slots.end - 1) + 1, 0, kFanOut)) -
             (1u << clamp(child(slots.begin), 0, kFanOut));
    };
    return (near & children_with(selection.label)) |
           children_with({selection.slot, selection.slot + 1});
  }

  void decay_leaf(int node, const Selection selection) {
    Leaf& leaf = leaves_[node];
    const Decay decay = decay_;
    const int begin = selection.label.begin - node * kLeafSize;
    const int end = selection.label.end - node * kLeafSize;
    for (int i = 0; i < kLeafSize; ++i) {
      const Coord score = leaf.score[i], decayed = decay(score, leaf.box(i), selection.box);
      leaf.score[i] = ((begin <= i) & (i < end)) ? decayed : score;
    }
  }

  Decay decay_;
  Coord harmless_iou_;             // with slack for rounding
  std::vector<int> label_starts_;  // the first slot of each label, and one past the last
  Buffer<Leaf> leaves_;
  std::vector<Buffer<Branch>> branches_;  // from level 1 to the root
  Best<Coord> best_;
};

}  // namespace

template <>
void SoftSuppress::run<kTarget>(Context&) const {
  with_decay(*this, [&]<class Decay>(Decay decay) {
    DecayTree tree(candidates, decay);
    for (*count = 0; *count < limit && tree.best().score > Decay::kOut; ++*count) {
      const auto best = tree.best();
      kept[*count] = best.index;
      scores.as<typename Decay::Coord>()[*count] = best.score;
      tree.select_best();
    }
  });
}

}  // namespace detops
