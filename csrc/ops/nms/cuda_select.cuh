// Finds the next best candidates of a row without sorting the others, in bounded memory.
#pragma once

#include "ops/nms/cuda_greedy.cuh"

namespace detops::cuda {

inline constexpr int kResidentThreads = 512;

// Ranks in shared memory. A whole block makes each call.
template <class Score>
struct RankBuffer {
  static constexpr int kCapacity = (16 << 10) / sizeof(Rank<Score>);

  Rank<Score> ranks[kCapacity];
  int filled;

  struct Selection {
    int count;
    bool complete;  // whether nothing follows them
  };

  // Leaves in order some of the best of source(0) to source(size - 1) that come after `after`,
  // with none missing between. Whenever the buffer fills, its worse part is dropped, and only
  // ranks that beat that part are taken from then on.
  template <class Source>
  __device__ __forceinline__ Selection select(Source source, int size, Rank<Score> after) {
    constexpr int kFull = kCapacity - kResidentThreads, kRetained = kFull / 2;
    Rank<Score> bound = Rank<Score>::last();
    int count = 0;
    reset(0);
    for (int first = 0; first < size; first += kResidentThreads) {
      if (count > kFull) {
        sort(count);
        bound = ranks[count = kRetained];
        reset(kRetained);
      }
      const int i = first + threadIdx.x;
      const Rank<Score> rank = i < size ? source(i) : bound;
      const bool taken = after < rank && rank < bound;
      if (taken) ranks[atomicAdd(&filled, 1)] = rank;
      count += __syncthreads_count(taken);
    }
    sort(count);
    return {count, !bound.admitted()};
  }

  // A bitonic network in which every comparison ascends, so the missing ranks can count as last.
  __device__ void sort(int count) {
    for (int run = 1; run < count; run *= 2) {
      for (int distance = run; distance > 0; distance /= 2) {
        DETOPS_ROLLED_ON_GPU
        for (int pair = threadIdx.x;; pair += kResidentThreads) {
          const int low = 2 * pair - (pair & (distance - 1));
          const int high = low ^ (distance == run ? 2 * run - 1 : distance);
          if (low >= count) break;
          if (high >= count) continue;
          const Rank<Score> a = ranks[low], b = ranks[high];
          if (b < a) {
            ranks[low] = b;
            ranks[high] = a;
          }
        }
        __syncthreads();
      }
    }
  }

  __device__ void reset(int count) {
    if (threadIdx.x == 0) filled = count;
    __syncthreads();
  }
};

// The candidates of a long row that rank before a cut, in any order. The whole GPU reads the scores
// once to list them, so that the row's block need not. The cut comes from a sample. If it is
// unlucky and the list overflows, the block reads the scores itself.
template <class Score>
struct Shortlists {
  static constexpr int kSamples = RankBuffer<Score>::kCapacity;

  int capacity = 0;  // 0 where rows are too short to need one
  int samples_before_cut = 0;
  Rank<Score>* ranks = nullptr;  // [rows, capacity]
  Rank<Score>* cuts = nullptr;   // [rows]
  int* sizes = nullptr;          // [rows]; more than `capacity` after an overflow

  static Shortlists allocate(const Suppress& task, Context& context) {
    // With 16 samples before the cut, a list is three times as long as expected once in 10^7.
    const int64_t rows = task.candidates.rows, count = task.candidates.count;
    const int64_t expected =
        max_of(ceil_div(16 * count, kSamples), 4 * max_of<int64_t>(task.limit, 1024));
    if (12 * expected > count) return {};
    return {.capacity = static_cast<int>(3 * expected),
            .samples_before_cut = static_cast<int>(expected * kSamples / count),
            .ranks = context.scratch<Rank<Score>>(rows * 3 * expected),
            .cuts = context.scratch<Rank<Score>>(rows),
            .sizes = context.scratch<int>(rows)};
  }

  // Called by a whole block.
  __device__ Rank<Score> choose_cut(const Candidates& candidates, int64_t row, Rank<Score> after,
                                    RankBuffer<Score>& buffer) const {
    for (int i = threadIdx.x; i < kSamples; i += kResidentThreads) {
      // One from each stretch of the row, at an offset that no period of classes can follow.
      const int64_t offset = __umulhi(i * 0x9e3779b9u, candidates.count);
      const auto index = static_cast<int>((int64_t{i} * candidates.count + offset) / kSamples);
      const Rank<Score> rank = Rank<Score>::of(candidates, row, index);
      buffer.ranks[i] = after < rank && rank.admitted() ? rank : Rank<Score>::last();
    }
    __syncthreads();
    buffer.sort(kSamples);
    return buffer.ranks[samples_before_cut];
  }

  // Called by a whole block, for the candidates of `part`.
  __device__ __forceinline__ void append(const Candidates& candidates, int64_t row, Span part,
                                         Rank<Score> after, Rank<Score> cut, int* size) const {
    constexpr int kAtOnce = 8;
    for (int first = part.begin + threadIdx.x; first < part.end;
         first += kAtOnce * kResidentThreads) {
      Rank<Score> read[kAtOnce];
      DETOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        read[k] =
            Rank<Score>::of(candidates, row, min_of(first + k * kResidentThreads, part.end - 1));
      }
      DETOPS_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        if (!(read[k] < cut && after < read[k] && first + k * kResidentThreads < part.end))
          continue;
        const int slot = atomicAdd(size, 1);
        if (slot < capacity) ranks[row * capacity + slot] = read[k];
      }
    }
  }
};

template <class Score>
__global__ void __launch_bounds__(kResidentThreads)
    choose_cuts_kernel(const __grid_constant__ Candidates candidates,
                       const __grid_constant__ Shortlists<Score> lists) {
  __shared__ RankBuffer<Score> buffer;
  const Rank<Score> cut = lists.choose_cut(candidates, blockIdx.x, Rank<Score>::first(), buffer);
  if (threadIdx.x == 0) {
    lists.cuts[blockIdx.x] = cut;
    lists.sizes[blockIdx.x] = 0;
  }
}

inline constexpr int kScoresPerBlock = 16 * kResidentThreads;

template <class Score>
__global__ void __launch_bounds__(kResidentThreads)
    shortlist_kernel(const __grid_constant__ Candidates candidates,
                     const __grid_constant__ Shortlists<Score> lists) {
  int64_t row = blockIdx.x;
  const int part = unravel(row, ceil_div(candidates.count, kScoresPerBlock));
  lists.append(candidates, row, nth_span(part, kScoresPerBlock, candidates.count),
               Rank<Score>::first(), lists.cuts[row], lists.sizes + row);
}

template <class Score>
Shortlists<Score> make_shortlists(const Suppress& task, Context& context) {
  const Candidates& candidates = task.candidates;
  const auto lists = Shortlists<Score>::allocate(task, context);
  if (lists.capacity > 0) {
    launch(choose_cuts_kernel<Score>, candidates.rows, kResidentThreads, context, candidates,
           lists);
    launch(shortlist_kernel<Score>, candidates.rows * ceil_div(candidates.count, kScoresPerBlock),
           kResidentThreads, context, candidates, lists);
  }
  return lists;
}

}  // namespace detops::cuda
