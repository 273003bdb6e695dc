// Soft-NMS on one tree that is both the spatial index and the priority queue.
//
// Candidates are ordered by label, by size and then along a Z curve, and cut into leaves. Each node
// knows the bounds and areas of its boxes, and its best candidate. A selection descends only where
// it may overlap enough to change a score, decays whole leaves in vectors, and updates the best
// candidates on the way back.
#include <span>
#include <vector>

#include "cpu/radix_sort.h"
#include "cpu/simd.h"
#include "ops/nms/soft_nms.h"

namespace detops {
namespace {

constexpr int kLeafSize = 32, kFanOut = 8;

template <class Coord>
constexpr Box<Coord> kNoBounds{kInfinity<Coord>, kInfinity<Coord>, -kInfinity<Coord>,
                               -kInfinity<Coord>};

template <class Coord>
Box<Coord> hull(const Box<Coord>& a, const Box<Coord>& b) {
  return {min_of(a.x1, b.x1), min_of(a.y1, b.y1), max_of(a.x2, b.x2), max_of(a.y2, b.y2)};
}

// Moves the low 16 bits to the even places.
uint32_t spaced_out(uint32_t bits) {
  bits = (bits | bits << 8) & 0x00ff00ff;
  bits = (bits | bits << 4) & 0x0f0f0f0f;
  bits = (bits | bits << 2) & 0x33333333;
  return (bits | bits << 1) & 0x55555555;
}

// The admitted candidates by label, and within a label with neighbours close together.
template <class Coord>
std::vector<Keyed<int64_t>> arrange(const Candidates& candidates) {
  std::vector<Keyed<int64_t>> items;
  for (int i = 0; i < candidates.count; ++i) {
    if (candidates.admits(candidates.scores.as<Coord>()[i])) items.push_back({0, i});
  }
  const int count = static_cast<int>(items.size());
  std::vector<Keyed<int64_t>> spare(count);
  const auto sort_by = [&](auto key) {
    for (auto& item : items) item.key = key(item.index);
    if (radix_sort(items.data(), spare.data(), count) != items.data()) items.swap(spare);
  };

  // The curve runs over ranks, which a far outlier cannot squeeze together.
  std::vector<uint32_t> curve(candidates.count);
  const auto box_of = [&](int i) { return candidates.box<Box<Coord>>(0, i); };
  for (int axis = 0; axis < 2; ++axis) {
    sort_by([&](int i) { return score_key(box_of(i).low(axis) + box_of(i).high(axis)); });
    for (int rank = 0; rank < count; ++rank) {
      curve[items[rank].index] |= spaced_out((int64_t{rank} << 16) / count) << axis;
    }
  }

  // One far larger box would stretch the bounds of its leaf. A size spans 8 octaves of area.
  const auto octave = [&](int i) {
    return std::bit_cast<uint32_t>(static_cast<float>(box_of(i).area())) >> 23 & 255;
  };
  int64_t octaves = 0;
  for (const auto& item : items) octaves += octave(item.index);
  const int64_t typical = octaves / max_of(count, 1);
  sort_by([&](int i) { return (octave(i) - typical + 4) >> 3 << 32 | curve[i]; });
  sort_by([&](int i) { return candidates.label(0, i); });
  return items;
}

template <class Decay>
class DecayTree {
 public:
  using Coord = typename Decay::Coord;

  struct Best : ScoredIndex<Coord> {
    int slot;
  };

  DecayTree(const Candidates& candidates, Decay decay)
      : decay_(decay),
        harmless_iou_(decay.harmless_iou() * Coord(0.999)),
        items_(arrange<Coord>(candidates)) {
    leaves_.resize(max_of<size_t>(ceil_div(items_.size(), kLeafSize), 1));
    levels_.emplace_back(leaves_.size());
    for (int slot = 0; slot < std::ssize(leaves_) * kLeafSize; ++slot) fill(candidates, slot);
    for (int leaf = 0; leaf < std::ssize(leaves_); ++leaf) update_leaf(leaf);
    while (levels_.back().size() > 1) add_level();
  }

  // Its score is Decay::kOut once none is left.
  Best best() const { return levels_.back()[0].best; }

  void select(int slot) {
    Leaf& leaf = leaves_[slot / kLeafSize];
    leaf.score[slot % kLeafSize] = Decay::kOut;
    const Span all{0, static_cast<int>(items_.size())};
    const Span label = where_between(all, items_[slot].key, items_[slot].key,
                                     [&](int i) { return items_[i].key; });
    const int top = static_cast<int>(levels_.size()) - 1;
    visit(top, 0, {leaf.box(slot % kLeafSize), slot, label});
  }

 private:
  struct alignas(kCacheLine) Leaf {
    Coord x1[kLeafSize], y1[kLeafSize], x2[kLeafSize], y2[kLeafSize], score[kLeafSize];

    DETOPS_INLINE Box<Coord> box(int i) const { return {x1[i], y1[i], x2[i], y2[i]}; }
  };

  struct Node {
    Box<Coord> bounds = kNoBounds<Coord>;
    Coord min_area = kInfinity<Coord>, max_area = 0;
    Span slots;
    Best best;

    void include(const Box<Coord>& box, Coord least, Coord most) {
      bounds = hull(bounds, box);
      min_area = min_of(min_area, least);
      max_area = max_of(max_area, most);
    }
  };

  struct Selection {
    Box<Coord> box;
    int slot;
    Span label;  // the slots that it can decay
  };

  void fill(const Candidates& candidates, int slot) {
    Leaf& leaf = leaves_[slot / kLeafSize];
    Node& node = levels_[0][slot / kLeafSize];
    const int i = slot % kLeafSize;
    Box<Coord> box{};
    leaf.score[i] = Decay::kOut;
    if (slot < std::ssize(items_)) {
      box = candidates.box<Box<Coord>>(0, items_[slot].index);
      leaf.score[i] = candidates.scores.as<Coord>()[items_[slot].index];
      node.slots = node.slots.hull({slot, slot + 1});
      if (box.finite() && !box.inverted()) node.include(box, box.area(), box.area());
    }
    leaf.x1[i] = box.x1;
    leaf.y1[i] = box.y1;
    leaf.x2[i] = box.x2;
    leaf.y2[i] = box.y2;
  }

  void add_level() {
    const int level = static_cast<int>(levels_.size());
    levels_.emplace_back(ceil_div(levels_.back().size(), kFanOut));
    for (int index = 0; index < std::ssize(levels_[level]); ++index) {
      Node& node = levels_[level][index];
      for (const Node& child : children(level, index)) {
        node.include(child.bounds, child.min_area, child.max_area);
        node.slots = node.slots.hull(child.slots);
      }
      update_branch(level, index);
    }
  }

  std::span<const Node> children(int level, int index) const {
    const auto rest = std::span(levels_[level - 1]).subspan(index * kFanOut);
    return rest.first(min_of<size_t>(kFanOut, rest.size()));
  }

  void visit(int level, int index, const Selection& selection) {
    if (level == 0) {
      decay_leaf(index, selection);
      return update_leaf(index);
    }
    const Box<Coord>& box = selection.box;
    unsigned affected = 0, bit = 1;
    for (const Node& child : children(level, index)) {
      // The most that it shares with any box there, against the least that they cover together.
      const bool near = min_of(intersection(box, child.bounds), child.max_area) >
                        harmless_iou_ * max_of(box.area(), child.min_area);
      const bool open = child.slots.overlaps(selection.label) & (child.best.score > Decay::kOut);
      const bool holds_it = child.slots.contains(selection.slot);
      affected |= ((near & open) | holds_it) ? bit : 0;
      bit <<= 1;
    }
    for (; affected != 0; affected &= affected - 1) {
      visit(level - 1, index * kFanOut + std::countr_zero(affected), selection);
    }
    update_branch(level, index);
  }

  void decay_leaf(int index, const Selection selection) {
    Leaf& leaf = leaves_[index];
    const Decay decay = decay_;
    const int begin = selection.label.begin - index * kLeafSize;
    const int end = selection.label.end - index * kLeafSize;
    for (int i = 0; i < kLeafSize; ++i) {
      const Coord score = leaf.score[i], decayed = decay(score, leaf.box(i), selection.box);
      leaf.score[i] = ((begin <= i) & (i < end)) ? decayed : score;
    }
  }

  void update_leaf(int index) {
    using V = Vec<Coord>;
    const Coord* scores = leaves_[index].score;
    V most = load<V>(scores);
    for (int i = kLanes<V>; i < kLeafSize; i += kLanes<V>) {
      most = max_of(most, load<V>(scores + i));
    }
    const Coord top = most.largest_lane();
    Best& best = levels_[0][index].best = {{top, INT32_MAX}, 0};
    if (top == Decay::kOut) return;
    unsigned tied = 0;
    for (int i = 0; i < kLeafSize; i += kLanes<V>) {
      tied |= true_lanes(load<V>(scores + i) == V(top)) << i;
    }
    for (; tied != 0; tied &= tied - 1) {
      const int slot = index * kLeafSize + std::countr_zero(tied);
      if (items_[slot].index < best.index) best = {{top, items_[slot].index}, slot};
    }
  }

  void update_branch(int level, int index) {
    const auto nodes = children(level, index);
    const Best* best = &nodes[0].best;
    for (const Node& child : nodes.subspan(1))
      best = child.best.precedes(*best) ? &child.best : best;
    levels_[level][index].best = *best;
  }

  Decay decay_;
  Coord harmless_iou_;                 // with slack for rounding
  std::vector<Keyed<int64_t>> items_;  // by slot; the key is the label
  std::vector<Leaf> leaves_;
  std::vector<std::vector<Node>> levels_;  // from the leaves to the root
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
      tree.select(best.slot);
    }
  });
}

}  // namespace detops
