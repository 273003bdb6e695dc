// Greedy NMS on the device, in linear memory and without a synchronisation.
//
// Sorted candidates are taken a chunk at a time. The first step tests each against the boxes kept
// so far, and builds its overlap mask: a bit for each earlier candidate of the chunk that overlaps
// it. The second resolves the chunk in a few parallel rounds, and appends its survivors to those
// kept.
//
// There are two schedules. "Wide" builds masks with the whole GPU, in two launches per chunk.
// "Resident" gives each row one block that loops over its chunks, and stops when it has enough.
#include "cuda/launch.cuh"
#include "ops/nms/nms.h"

namespace detops {
namespace {

using namespace cuda;

constexpr int kWideChunk = 1024;
constexpr int kResidentChunk = kThreads;

template <class Shape>
struct alignas(16) Entry : Shape {};

// Every IoU with a disabled box is NaN, which exceeds no threshold.
template <class Coord>
__device__ void disable(Box<Coord>& box) {
  box.x1 = kNaN<Coord>;
}

__device__ void disable(RotatedBox<double>& box) {
  box.x = kNaN<double>;
}

template <class Coord>
__device__ bool suppresses(const Box<Coord>& kept, const Box<Coord>& box, Coord iou_threshold) {
  // Most pairs are apart, and can skip the division.
  return (iou_threshold < 0 || intersection(box, kept) != 0) && iou(box, kept) > iou_threshold;
}

__device__ bool suppresses(const RotatedBox<double>& kept, const RotatedBox<double>& box,
                           double iou_threshold) {
  return iou(box, kept) > iou_threshold;
}

// The sorted candidates. Kept ones move to the front of their row, over those already decided.
template <BoxShape Shape>
struct Ranking {
  Entry<Shape>* boxes;   // [rows, count]
  int64_t* labels;       // [rows, count], or null
  const int64_t* order;  // [rows, count]
  int* admitted;         // [rows]
  typename Shape::Coord iou_threshold;
};

template <class Score>
struct MakeKeys {
  static constexpr auto kRejected = std::numeric_limits<ScoreKey<Score>>::max();

  Candidates candidates;
  ScoreKey<Score>* keys;

  __device__ void operator()(int64_t i) const {
    const Score score = candidates.scores.as<Score>()[i];
    keys[i] = candidates.admits(score) ? score_key(score) : kRejected;
  }
};

template <class Shape, class Score>
struct GatherRanking {
  Suppress task;
  Ranking<Shape> ranking;

  __device__ void operator()(int64_t slot) const {
    const Candidates& candidates = task.candidates;
    int64_t row = slot;
    const int rank = unravel(row, candidates.count);
    const Score* scores = candidates.scores.as<Score>() + row * candidates.count;
    const auto admitted = [&](int64_t at) { return candidates.admits(scores[ranking.order[at]]); };
    if (rank == 0) task.counts[row] = 0;
    if (!admitted(slot)) {
      if (rank == 0) ranking.admitted[row] = 0;
      return;
    }
    if (rank + 1 == candidates.count || !admitted(slot + 1)) ranking.admitted[row] = rank + 1;

    const int index = static_cast<int>(ranking.order[slot]);
    Shape box = candidates.box<Shape>(candidates.first_box(row), index);
    if (!can_overlap(box, ranking.iou_threshold)) disable(box);
    ranking.boxes[slot] = {box};
    if (ranking.labels) ranking.labels[slot] = candidates.label(row, index);
  }
};

// One thread's candidate.
template <BoxShape Shape>
class Candidate {
 public:
  __device__ Candidate(const Suppress& task, const Ranking<Shape>& ranking, int64_t row, int rank)
      : ranking_(ranking),
        row_start_(row * task.candidates.count),
        rank_(rank),
        present_(rank < ranking.admitted[row]) {
    if (!present_) return;
    box_ = ranking.boxes[row_start_ + rank];
    if (ranking.labels) label_ = ranking.labels[row_start_ + rank];
  }

  __device__ bool present() const { return present_; }

  // A bit for each of the up to 32 boxes from `first` to `end` that would suppress this one.
  __device__ unsigned overlaps(int first, int end) const {
    unsigned bits = 0;
    const int count = present_ ? min_of(kWarp, end - first) : 0;
    for (int i = 0; i < count; ++i) {
      const int64_t slot = row_start_ + first + i;
      if (ranking_.labels && ranking_.labels[slot] != label_) continue;
      const Entry<Shape> other = ranking_.boxes[slot];
      bits |= unsigned{suppresses(other, box_, ranking_.iou_threshold)} << i;
    }
    return bits;
  }

  // Looks at 32 kept boxes in every `stride`, starting from `first`.
  __device__ bool suppressed_by_kept(int first, int kept, int stride) const {
    for (; first < kept; first += stride) {
      if (overlaps(first, kept) != 0) return true;
    }
    return false;
  }

  __device__ void keep_at(const Suppress& task, int64_t row, int position) const {
    task.kept[row * task.kept_stride + position] = ranking_.order[row_start_ + rank_];
    ranking_.boxes[row_start_ + position] = box_;
    if (ranking_.labels) ranking_.labels[row_start_ + position] = label_;
  }

 private:
  const Ranking<Shape>& ranking_;
  int64_t row_start_;
  int rank_;
  bool present_;
  Entry<Shape> box_{};
  int64_t label_ = 0;
};

// Decides a chunk, with a thread per candidate, and returns the new number of kept boxes.
// earlier[w * kChunk] has this thread's overlaps with the candidates of warp w.
//
// A candidate is dropped once an earlier one that overlaps it is kept, and is kept once all of
// those are dropped. Every round decides the best open candidate, and most chunks need only a few.
template <int kChunk, class Shape>
__device__ int resolve(const Suppress& task, int64_t row, const Candidate<Shape>& candidate,
                       bool open, const unsigned* earlier, int kept_before) {
  __shared__ unsigned kept_bits[kChunk / kWarp], open_bits[kChunk / kWarp];
  bool kept = false;
  while (true) {
    const unsigned warp_kept = __ballot_sync(kAllLanes, kept);
    const unsigned warp_open = __ballot_sync(kAllLanes, open);
    if (lane() == 0) {
      kept_bits[warp()] = warp_kept;
      open_bits[warp()] = warp_open;
    }
    if (!__syncthreads_or(open)) break;
    if (open) {
      unsigned beaten = 0, waiting = 0;
      for (int w = 0; w <= warp(); ++w) {
        const unsigned overlaps = earlier[w * kChunk];
        beaten |= overlaps & kept_bits[w];
        waiting |= overlaps & open_bits[w];
      }
      kept = !beaten && !waiting;
      open = !beaten && waiting;
    }
    __syncthreads();
  }

  int position = kept_before + __popc(kept_bits[warp()] & ((1u << lane()) - 1)),
      total = kept_before;
  for (int w = 0; w < kChunk / kWarp; ++w) {
    position += w < warp() ? __popc(kept_bits[w]) : 0;
    total += __popc(kept_bits[w]);
  }
  if (kept && position < task.limit) candidate.keep_at(task, row, position);
  __syncthreads();
  return min_of(total, task.limit);
}

template <class Shape>
__global__ void __launch_bounds__(kResidentChunk, 1)
    resident_kernel(const __grid_constant__ Suppress task,
                    const __grid_constant__ Ranking<Shape> ranking) {
  __shared__ unsigned overlaps[kResidentChunk / kWarp * kResidentChunk];
  unsigned* earlier = overlaps + threadIdx.x;
  for (int64_t row = blockIdx.x; row < task.candidates.rows; row += gridDim.x) {
    int kept = 0;
    for (int start = 0; start < ranking.admitted[row] && kept < task.limit;
         start += kResidentChunk) {
      const int rank = start + threadIdx.x;
      const Candidate<Shape> candidate(task, ranking, row, rank);
      const bool open = candidate.present() && !candidate.suppressed_by_kept(0, kept, kWarp);
      for (int w = 0; open && w <= warp(); ++w) {
        earlier[w * kResidentChunk] = candidate.overlaps(start + w * kWarp, rank);
      }
      kept = resolve<kResidentChunk>(task, row, candidate, open, earlier, kept);
    }
    if (threadIdx.x == 0) task.counts[row] = kept;
  }
}

// What overlap_mask_kernel tells resolve_kernel about a row's chunk.
struct OverlapMask {
  unsigned overlaps[kWideChunk / kWarp * kWideChunk];
  bool suppressed[kWideChunk];  // resolve_kernel clears it for the next chunk
};

constexpr int kBlocksPerChunk = kWideChunk / kThreads;

// Each candidate has `slices` threads, which share out the chunk and the kept boxes by 32s.
template <class Shape>
__global__ void __launch_bounds__(kThreads, kMinBlocks<typename Shape::Coord>)
    overlap_mask_kernel(const __grid_constant__ Suppress task,
                        const __grid_constant__ Ranking<Shape> ranking, OverlapMask* masks,
                        int start, int slices) {
  int64_t row = blockIdx.x;
  const int i = unravel(row, kBlocksPerChunk) * kThreads + threadIdx.x;
  const int slice = unravel(row, slices);
  const int kept = static_cast<int>(task.counts[row]);
  if (kept == task.limit) return;
  const Candidate<Shape> candidate(task, ranking, row, start + i);
  if (!candidate.present()) return;
  OverlapMask& mask = masks[row];
  if (slice <= i / kWarp) {
    mask.overlaps[slice * kWideChunk + i] = candidate.overlaps(start + slice * kWarp, start + i);
  }
  if (candidate.suppressed_by_kept(slice * kWarp, kept, slices * kWarp)) {
    mask.suppressed[i] = true;
  }
}

template <class Shape>
__global__ void __launch_bounds__(kWideChunk, 1)
    resolve_kernel(const __grid_constant__ Suppress task,
                   const __grid_constant__ Ranking<Shape> ranking, OverlapMask* masks, int start) {
  const int64_t row = blockIdx.x;
  const int kept = static_cast<int>(task.counts[row]);
  if (kept == task.limit || start >= ranking.admitted[row]) return;
  OverlapMask& mask = masks[row];
  const Candidate<Shape> candidate(task, ranking, row, start + threadIdx.x);
  // Nothing is kept before the first chunk, whose flags are therefore not yet initialised.
  const bool open = candidate.present() && (start == 0 || !mask.suppressed[threadIdx.x]);
  mask.suppressed[threadIdx.x] = false;
  const int total =
      resolve<kWideChunk>(task, row, candidate, open, mask.overlaps + threadIdx.x, kept);
  if (threadIdx.x == 0) task.counts[row] = total;
}

template <class Shape>
Ranking<Shape> rank_candidates(const Suppress& task, Context& context) {
  const Candidates& candidates = task.candidates;
  const int64_t total = candidates.rows * candidates.count;
  Ranking<Shape> ranking{context.scratch<Entry<Shape>>(total),
                         candidates.labelled() ? context.scratch<int64_t>(total) : nullptr, nullptr,
                         context.scratch<int>(candidates.rows),
                         exact_threshold<typename Shape::Coord>(task.iou_threshold)};
  with_type(ComputeTypes{}, candidates.scores.dtype, [&]<class Score>(Score) {
    auto* keys = context.scratch<ScoreKey<Score>>(total);
    for_each(total, context, MakeKeys<Score>{candidates, keys});
    ranking.order =
        context.argsort_rows({keys, kDType<ScoreKey<Score>>}, candidates.rows, candidates.count);
    for_each(total, context, GatherRanking<Shape, Score>{task, ranking});
  });
  return ranking;
}

// Resident wins where rows alone fill the GPU, or where most wide launches would find no work.
bool prefers_resident(const Suppress& task) {
  constexpr int kManyRows = 32, kManyChunks = 16;
  const Candidates& candidates = task.candidates;
  return candidates.count <= kResidentChunk || candidates.rows >= kManyRows ||
         (candidates.count > kManyChunks * kWideChunk && task.limit <= kWideChunk);
}

template <class Shape>
void suppress(const Suppress& task, Context& context) {
  constexpr int kMaxSlices = 256;
  const Ranking<Shape> ranking = rank_candidates<Shape>(task, context);
  const int64_t rows = task.candidates.rows;
  if (prefers_resident(task)) {
    return launch(resident_kernel<Shape>, rows, kResidentChunk, context, task, ranking);
  }
  OverlapMask* masks = context.scratch<OverlapMask>(rows);
  for (int start = 0; start < task.candidates.count; start += kWideChunk) {
    const int slices = clamp(min_of(start, task.limit) / kWarp, kWideChunk / kWarp, kMaxSlices);
    launch(overlap_mask_kernel<Shape>, rows * slices * kBlocksPerChunk, kThreads, context, task,
           ranking, masks, start, slices);
    launch(resolve_kernel<Shape>, rows, kWideChunk, context, task, ranking, masks, start);
  }
}

struct WriteSelection {
  ListSelections task;

  __device__ void operator()(int64_t row) const {
    const int64_t position = unravel(row, task.kept_stride);
    if (task.start(row) + position < task.ends[row]) task.write(row, row / task.classes, position);
  }
};

}  // namespace

template <>
void ListSelections::run<Target::kCuda>(Context& context) const {
  for_each(rows * kept_stride, context, WriteSelection{*this});
}

template <>
void Suppress::run<Target::kCuda>(Context& context) const {
  candidates.with_shape([&]<class Shape>(Shape) { suppress<Shape>(*this, context); });
}

}  // namespace detops
