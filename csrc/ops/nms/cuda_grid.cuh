// A spatial index of one row's kept boxes, which makes a large NMS linear. See Note [Box grid] for
// the bound on sizes.
//
// A box goes to the level whose square cells are the next power of two above its longest side, and
// there to the cell of its lowest corner. Cells and labels are hashed into one open table. A box
// that finds no free slot nearby, or is too odd for cells, goes to a list that every candidate
// meets. Which boxes go there depends on the order of the threads, but what a search finds does
// not.
#pragma once

#include <bit>

#include "ops/nms/cuda_greedy.cuh"

namespace detops::cuda {

template <BoxShape Shape>
class KeptGrid {
 public:
  using Coord = typename Shape::Coord;

  KeptGrid() = default;

  // The criterion must be local.
  KeptGrid(const Suppress& task, Context& context)
      : min_ratio_(task.criterion<Shape>().min_size_ratio()),
        min_area_ratio_(task.criterion<Shape>().min_area_ratio()),
        limit_(task.limit),
        slot_bits_(std::bit_width(uint64_t{4} * task.limit - 1)),
        slots_(context.scratch<int>(task.candidates.rows << slot_bits_)),
        states_(context.scratch<State>(task.candidates.rows)),
        overflow_(CandidateList<Shape>::allocate(task.candidates, task.limit, context)) {
    fill_bytes(slots_, task.candidates.rows << slot_bits_, 0, context);
    fill_bytes(states_, task.candidates.rows, 0, context);
  }

  __device__ bool exists() const { return slots_ != nullptr; }

  // `position` is the candidate's among those kept.
  __device__ void insert(int64_t row, const Candidate<Shape>& candidate, int position) const {
    if (!candidate.box.finite()) return;
    State& state = states_[row];
    const auto box = extent_of<Shape>(candidate.box);
    const int level = level_of(size_of(box));
    if (has_cells<Shape>(candidate.box) && level > 0 && level < kLevels) {
      if (!(state.levels >> level & 1)) atomicOr(&state.levels, 1ull << level);
      const auto cell = [&](int axis) { return axis < kAxes ? cell_of(box.low(axis), level) : 0; };
      const uint64_t home = home_of(candidate.label, level, cell(0), cell(1), cell(2));
      DETOPS_ROLLED_ON_GPU
      for (int probe = 0; probe < kMaxProbes; ++probe) {
        if (atomicCAS(&slot(row, home + probe), 0, position + 1) == 0) return;
      }
    }
    overflow_.from(row * limit_).set(atomicAdd(&state.overflowed, 1), candidate);
  }

  // Whether a box in the cells passed the test, and if not, the list that is left to test.
  struct Search {
    bool passed;
    CandidateList<Shape> rest;
    int rest_count;
  };

  // Calls test(position among the kept) on the boxes near the candidate, until it passes. Called by
  // a whole warp, whose lanes share out the cells.
  template <class Test>
  __device__ __forceinline__ Search search(int64_t row, const Candidate<Shape>& candidate,
                                           const CandidateList<Shape>& kept, int kept_count,
                                           Test test) const {
    if (!candidate.box.finite()) return {false, kept, 0};
    if (!has_cells<Shape>(candidate.box)) return {false, kept, kept_count};
    const State state = states_[row];
    const auto box = extent_of<Shape>(candidate.box);
    const int lowest = min_of(level_of(least_size(candidate.box)), kLevels - 1);
    const int highest = min_of(level_of(size_of(box) / min_ratio_), kLevels - 1);
    for (uint64_t rest = state.levels & ~0ull << lowest & ~(~1ull << highest); rest != 0;
         rest &= rest - 1) {
      const int level = __ffsll(rest) - 1;
      int64_t first[3] = {}, cells = 1;
      unsigned sides[3] = {1, 1, 1};
      DETOPS_UNROLL
      for (int axis = 0; axis < kAxes; ++axis) {
        // A box that reaches this one starts at most one cell before it.
        first[axis] = cell_of(box.low(axis), level) - 1;
        const int64_t side = cell_of(box.high(axis), level) + 1 - first[axis];
        if (side > kept_count || (cells *= side) > kept_count) return {false, kept, kept_count};
        sides[axis] = side;
      }
      for (unsigned done = 0; done < static_cast<unsigned>(cells); done += kWarp) {
        const unsigned cell = min_of<unsigned>(done + lane(), cells - 1), line = cell / sides[0];
        const unsigned layer = kAxes == 3 ? line / sides[1] : 0;
        const uint64_t home = home_of(candidate.label, level, first[0] + cell % sides[0],
                                      first[1] + (line - layer * sides[1]), first[2] + layer);
        if (__any_sync(kAllLanes, any_in_run(row, home, test))) return {true, kept, 0};
      }
    }
    return {false, overflow_.from(row * limit_), state.overflowed};
  }

 private:
  static constexpr int kLevels = 64, kUnitLevel = 32, kMaxProbes = 32;
  static constexpr int kAxes = kIs<Shape, Cuboid> ? 3 : 2;

  struct State {
    unsigned long long levels;  // a bit for each that holds a box
    int overflowed;
  };

  template <class Extent>
  static __device__ Coord size_of(const Extent& box) {
    const auto side = [&](int axis) { return box.high(axis) - box.low(axis); };
    return kAxes == 2 ? max_of(side(0), side(1)) : max_of(max_of(side(0), side(1)), side(2));
  }

  // The least size of a box that can suppress this one. The area of an outline is at most its size
  // squared, which gives a second bound.
  __device__ Coord least_size(const Shape& shape) const {
    const Coord by_sides = size_of(extent_of(shape)) * min_ratio_;
    return AxisAligned<Shape> ? by_sides
                              : max_of(by_sides, std::sqrt(shape.area() * min_area_ratio_));
  }

  // Returns 0 to kLevels. Sizes too small for cells give 0, and those too large give kLevels.
  static __device__ int level_of(Coord size) {
    return std::ilogb(clamp<Coord>(size, 0x1p-33, 0x1p31)) + 1 + kUnitLevel;
  }

  // Scaling by a power of two is exact.
  static __device__ int64_t cell_of(Coord at, int level) {
    const Coord cells_per_unit = std::ldexp(Coord(1), kUnitLevel - level);
    return static_cast<int64_t>(std::floor(clamp<Coord>(at * cells_per_unit, -0x1p61, 0x1p61)));
  }

  __device__ uint64_t home_of(uint64_t label, int level, uint64_t x, uint64_t y, uint64_t z) const {
    const uint64_t mixed = (label * kLevels + level) * 0xd1b54a32d192ed03 + y * 0xaef17502108ef2d9 +
                           x * 0xdb4f0b9175ae2165 + z * 0xbbe0563303a4615f;
    return (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15 >> (64 - slot_bits_);
  }

  // 0, or one more than a position among the kept boxes.
  __device__ int& slot(int64_t row, uint64_t index) const {
    return slots_[(row << slot_bits_) + (index & ((uint64_t{1} << slot_bits_) - 1))];
  }

  template <class Test>
  __device__ __forceinline__ bool any_in_run(int64_t row, uint64_t home, Test test) const {
    DETOPS_ROLLED_ON_GPU
    for (int probe = 0; probe < kMaxProbes; ++probe) {
      const int entry = slot(row, home + probe);
      if (entry == 0) break;
      if (test(entry - 1)) return true;
    }
    return false;
  }

  Coord min_ratio_ = 0, min_area_ratio_ = 0;
  int limit_ = 0, slot_bits_ = 0;
  int* slots_ = nullptr;  // [rows, 2^slot_bits], at most a quarter full
  State* states_ = nullptr;
  CandidateList<Shape> overflow_{};  // [rows, limit]
};

}  // namespace detops::cuda
