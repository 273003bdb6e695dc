// What the two CUDA schedules of greedy NMS share.
//
// Both take the candidates in order, a chunk at a time. A warp tests each against the boxes kept so
// far, and builds its overlap mask: a bit for each earlier candidate of the chunk that overlaps it.
// A block then resolves the chunk in a few parallel rounds, and appends its survivors to those
// kept.
#pragma once

#include "cuda/reduce.cuh"
#include "ops/nms/nms.h"

namespace detops::cuda {

// Gives each row one block, which sorts only as far as it gets. It takes only kPlainIou, and finds
// no owners.
void suppress_resident(const Suppress& task, Context& context);

// Sorts everything, and takes each chunk with the whole GPU.
void suppress_wide(const Suppress& task, Context& context);

// A candidate's place in the order of visits.
template <class Score>
struct alignas(2 * sizeof(Score)) Rank {
  using Key = ScoreKey<Score>;

  Key key;
  int index;

  static __device__ Rank first() { return {std::numeric_limits<Key>::min(), 0}; }
  static __device__ Rank last() { return {std::numeric_limits<Key>::max(), 0}; }

  // A candidate that fails the score threshold has the key of last().
  static __device__ Rank of(const Candidates& candidates, int64_t row, int index) {
    const Score score = candidates.scores.as<Score>()[row * candidates.count + index];
    return {candidates.admits(score) ? score_key(score) : last().key, index};
  }

  __device__ bool admitted() const { return key != last().key; }

  __device__ bool operator<(const Rank& other) const {
    return (key < other.key) | ((key == other.key) & (index < other.index));
  }
};

template <BoxShape Shape>
struct alignas(16) Aligned : Shape {};

template <BoxShape Shape>
struct Candidate {
  using Coord = typename Shape::Coord;

  Aligned<Shape> box;
  int64_t label;

  // One that can overlap nothing becomes NaN, and so do its overlaps, which exceed no threshold.
  static __device__ Candidate of(const Candidates& candidates, int64_t row, int index,
                                 const Criterion<Shape>& criterion) {
    Shape box = candidates.box<Shape>(candidates.first_box(row), index);
    if (!criterion.can_overlap(box)) {
      Coord unknown[Shape::kValues];
      DETOPS_UNROLL
      for (Coord& value : unknown) value = kNaN<Coord>;
      box = Shape::from(unknown);
    }
    return {{box}, candidates.label(row, index)};
  }
};

// A criterion as a kernel applies it. With kPlain, its metric is kPlainIou.
template <BoxShape Shape, bool kPlain>
struct Rule {
  // How many boxes a lane loads before it tests them.
  static constexpr int kAtOnce = kPlain && sizeof(typename Shape::Coord) == 4 ? 4 : 1;

  const Criterion<Shape>& criterion;

  __device__ bool suppresses(const Candidate<Shape>& kept,
                             const Candidate<Shape>& candidate) const {
    const Shape &a = kept.box, &b = candidate.box;
    const bool compete = kept.label == candidate.label;
    if constexpr (!kPlain) {
      return compete && criterion.suppresses(a, b);
    } else if constexpr (AxisAligned<Shape>) {
      // Most pairs are apart, and skip the division.
      const bool meet = (intersection(b, a) != 0) | (criterion.threshold < 0);
      return (meet & compete) && iou(b, a) > criterion.threshold;
    } else {
      return compete && overlap(b, a, {Metric::kPlainIou}) > criterion.threshold;
    }
  }
};

template <BoxShape Shape>
struct CandidateList {
  Aligned<Shape>* boxes;
  int64_t* labels;  // or null

  static CandidateList allocate(const Candidates& candidates, int64_t per_row, Context& context) {
    const int64_t count = candidates.rows * per_row;
    return {context.scratch<Aligned<Shape>>(count),
            candidates.labelled() ? context.scratch<int64_t>(count) : nullptr};
  }

  __device__ CandidateList from(int64_t i) const {
    return {boxes + i, labels ? labels + i : nullptr};
  }

  __device__ Candidate<Shape> operator[](int i) const { return {boxes[i], labels ? labels[i] : 0}; }

  __device__ void set(int i, const Candidate<Shape>& candidate) const {
    boxes[i] = candidate.box;
    if (labels) labels[i] = candidate.label;
  }

  // The rest is called by a whole warp, with one candidate. Each lane takes every 32nd of the first
  // `count` in the list, so loads are adjacent and depend on nothing.

  // The position of the first that suppresses it, or -1.
  template <class Rule>
  __device__ int first_suppressor(const Candidate<Shape>& candidate, int count, Rule rule) const {
    int first = -1;
    find_word(candidate, count, rule, [&](int word, unsigned bits) {
      if (bits != 0) first = word * kWarp + __ffs(bits) - 1;
      return bits != 0;
    });
    return first;
  }

  // Lane w gets word w. `count` is at most 1,024.
  template <class Rule>
  __device__ unsigned overlap_mask(const Candidate<Shape>& candidate, int count, Rule rule) const {
    unsigned mine = 0;
    find_word(candidate, count, rule, [&](int word, unsigned bits) {
      if (word == lane()) mine = bits;
      return false;
    });
    return mine;
  }

 private:
  // Calls test(word, a bit for each of its 32 that would suppress the candidate) until it passes.
  template <class Rule, class Test>
  __device__ __forceinline__ void find_word(const Candidate<Shape>& candidate, int count, Rule rule,
                                            Test test) const {
    constexpr int kAtOnce = Rule::kAtOnce;
    DETOPS_ROLLED_ON_GPU
    for (int word = 0; word * kWarp < count; word += kAtOnce) {
      const auto position = [&](int k) { return (word + k) * kWarp + lane(); };
      Candidate<Shape> others[kAtOnce];
      DETOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) others[k] = (*this)[min_of(position(k), count - 1)];
      DETOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        if ((word + k) * kWarp >= count) break;
        const bool hit = position(k) < count && rule.suppresses(others[k], candidate);
        if (test(word + k, __ballot_sync(kAllLanes, hit))) return;
      }
    }
  }
};

// The overlap masks of a chunk. Candidate i has the words up to i / 32, unless it is suppressed.
template <int kChunk>
struct ChunkMasks {
  static constexpr int kWords = kChunk / kWarp;

  unsigned words[kWords][kChunk];
  bool suppressed[kChunk];  // by a box that was kept before the chunk

  // Called by a whole warp, with the candidates of the chunk.
  template <class Shape, class Rule>
  __device__ void record(int i, bool is_suppressed, const Candidate<Shape>& candidate,
                         const CandidateList<Shape>& chunk, Rule rule) {
    if (lane() == 0) suppressed[i] = is_suppressed;
    if (is_suppressed) return;
    const unsigned word = chunk.overlap_mask(candidate, i, rule);
    if (lane() <= i / kWarp) words[lane()][i] = word;
  }

  struct Outcome {
    bool kept;       // this thread's candidate
    PrefixSum rank;  // among those kept
  };

  // Called by a whole block, with a thread for each candidate that is `present`.
  //
  // A candidate is dropped once an earlier one that overlaps it is kept, and is kept once all of
  // those are dropped. Every round decides the best open one, and most chunks need only a few.
  __device__ __forceinline__ Outcome resolve(bool present) const {
    struct alignas(8) State {
      unsigned kept, open;
    };
    __shared__ State states[kWords];
    bool open = present && !suppressed[threadIdx.x], kept = false;
    unsigned earlier[kWords];
    DETOPS_UNROLL
    for (int w = 0; w < kWords; ++w) earlier[w] = open && w <= warp() ? words[w][threadIdx.x] : 0;

    while (true) {
      const State state{__ballot_sync(kAllLanes, kept), __ballot_sync(kAllLanes, open)};
      if (lane() == 0 && warp() < kWords) states[warp()] = state;
      if (!__syncthreads_or(open)) break;
      if (open) {
        unsigned beaten = 0, waiting = 0;
        DETOPS_UNROLL
        for (int w = 0; w < kWords; ++w) {
          beaten |= earlier[w] & states[w].kept;
          waiting |= earlier[w] & states[w].open;
        }
        kept = !beaten && !waiting;
        open = !beaten && waiting;
      }
      __syncthreads();
    }

    PrefixSum rank{0, 0};
    DETOPS_ROLLED_ON_GPU
    for (int w = 0; w < kWords; ++w) {
      const unsigned before = w < warp() ? kAllLanes : w == warp() ? (1u << lane()) - 1 : 0;
      rank.before += __popc(states[w].kept & before);
      rank.total += __popc(states[w].kept);
    }
    return {kept, rank};
  }
};

}  // namespace detops::cuda
