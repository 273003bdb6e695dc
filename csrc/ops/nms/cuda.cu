// Greedy NMS on the device, in linear memory and without a synchronisation.
//
// Sorted candidates are taken a chunk at a time. Screening tests each against the boxes kept so
// far, and notes which earlier ones of its chunk overlap it. Settling then decides the chunk in a
// few parallel rounds, and appends its survivors to the kept boxes.
//
// There are two schedules. "Wide" screens with the whole GPU and costs two launches per chunk.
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

// Every IoU with an inert box is NaN, which exceeds no threshold.
template <class Real>
__device__ void make_inert(Box<Real>& box) {
  box.x1 = kNaN<Real>;
}

__device__ void make_inert(RotatedBox<double>& box) {
  box.x = kNaN<double>;
}

template <class Real>
__device__ bool suppresses(const Box<Real>& kept, const Box<Real>& box, Real iou_threshold) {
  // Most pairs are apart, and can skip the division.
  return (iou_threshold < 0 || intersection(box, kept) != 0) && iou(box, kept) > iou_threshold;
}

__device__ bool suppresses(const RotatedBox<double>& kept, const RotatedBox<double>& box,
                           double iou_threshold) {
  return iou(box, kept) > iou_threshold;
}

// The sorted candidates. Kept ones are compacted to the front of their row, over those done.
template <class Shape>
struct Ranking {
  Entry<Shape>* boxes;   // [rows, count]
  int64_t* labels;       // [rows, count], or null
  const int64_t* order;  // [rows, count]
  int* admitted;         // [rows]
  typename Shape::Number iou_threshold;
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
    const int rank = take_digit(row, candidates.count);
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
    if (!takes_part(box, ranking.iou_threshold)) make_inert(box);
    ranking.boxes[slot] = {box};
    if (ranking.labels) ranking.labels[slot] = candidates.label(row, index);
  }
};

// One thread's candidate.
template <class Shape>
class Contender {
 public:
  __device__ Contender(const Suppress& task, const Ranking<Shape>& ranking, int64_t row, int rank)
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
    const int count = present_ ? lesser(kWarp, end - first) : 0;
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

  __device__ void keep_at(const Suppress& task, int64_t row, int place) const {
    task.kept[row * task.kept_stride + place] = ranking_.order[row_start_ + rank_];
    ranking_.boxes[row_start_ + place] = box_;
    if (ranking_.labels) ranking_.labels[row_start_ + place] = label_;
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
// A candidate falls once an overlapping one is kept, and is kept once all of those have fallen. The
// best open candidate is decided in every round, and most chunks need only a few.
template <int kChunk, class Shape>
__device__ int settle(const Suppress& task, int64_t row, const Contender<Shape>& contender,
                      bool open, const unsigned* earlier, int kept_before) {
  __shared__ unsigned kept_bits[kChunk / kWarp], open_bits[kChunk / kWarp];
  bool kept = false;
  while (true) {
    const unsigned warp_kept = __ballot_sync(kAllLanes, kept);
    const unsigned warp_open = __ballot_sync(kAllLanes, open);
    if (lane() == 0) kept_bits[warp()] = warp_kept, open_bits[warp()] = warp_open;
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

  int place = kept_before + __popc(kept_bits[warp()] & ((1u << lane()) - 1)), total = kept_before;
  for (int w = 0; w < kChunk / kWarp; ++w) {
    place += w < warp() ? __popc(kept_bits[w]) : 0;
    total += __popc(kept_bits[w]);
  }
  if (kept && place < task.limit) contender.keep_at(task, row, place);
  __syncthreads();
  return lesser(total, task.limit);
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
      const Contender<Shape> contender(task, ranking, row, rank);
      const bool open = contender.present() && !contender.suppressed_by_kept(0, kept, kWarp);
      for (int w = 0; open && w <= warp(); ++w) {
        earlier[w * kResidentChunk] = contender.overlaps(start + w * kWarp, rank);
      }
      kept = settle<kResidentChunk>(task, row, contender, open, earlier, kept);
    }
    if (threadIdx.x == 0) task.counts[row] = kept;
  }
}

// What screening tells settling about a row's chunk.
struct Screening {
  unsigned overlaps[kWideChunk / kWarp * kWideChunk];
  bool suppressed[kWideChunk];  // settling clears it for the next chunk
};

constexpr int kBlocksPerChunk = kWideChunk / kThreads;

// Each candidate has `slices` threads, which share out the chunk and the kept boxes by 32s.
template <class Shape>
__global__ void __launch_bounds__(kThreads, kLeastBlocks<typename Shape::Number>)
    screen_kernel(const __grid_constant__ Suppress task,
                  const __grid_constant__ Ranking<Shape> ranking, Screening* screenings, int start,
                  int slices) {
  int64_t row = blockIdx.x;
  const int i = take_digit(row, kBlocksPerChunk) * kThreads + threadIdx.x;
  const int slice = take_digit(row, slices);
  const int kept = static_cast<int>(task.counts[row]);
  if (kept == task.limit) return;
  const Contender<Shape> contender(task, ranking, row, start + i);
  if (!contender.present()) return;
  Screening& screening = screenings[row];
  if (slice <= i / kWarp) {
    screening.overlaps[slice * kWideChunk + i] =
        contender.overlaps(start + slice * kWarp, start + i);
  }
  if (contender.suppressed_by_kept(slice * kWarp, kept, slices * kWarp)) {
    screening.suppressed[i] = true;
  }
}

template <class Shape>
__global__ void __launch_bounds__(kWideChunk, 1)
    settle_kernel(const __grid_constant__ Suppress task,
                  const __grid_constant__ Ranking<Shape> ranking, Screening* screenings,
                  int start) {
  const int64_t row = blockIdx.x;
  const int kept = static_cast<int>(task.counts[row]);
  if (kept == task.limit || start >= ranking.admitted[row]) return;
  Screening& screening = screenings[row];
  const Contender<Shape> contender(task, ranking, row, start + threadIdx.x);
  // Nothing is kept before the first chunk, whose flags are therefore not yet initialised.
  const bool open = contender.present() && (start == 0 || !screening.suppressed[threadIdx.x]);
  screening.suppressed[threadIdx.x] = false;
  const int total =
      settle<kWideChunk>(task, row, contender, open, screening.overlaps + threadIdx.x, kept);
  if (threadIdx.x == 0) task.counts[row] = total;
}

template <class Shape>
Ranking<Shape> rank_candidates(const Suppress& task, Context& context) {
  const Candidates& candidates = task.candidates;
  const int64_t total = candidates.rows * candidates.count;
  Ranking<Shape> ranking{context.scratch<Entry<Shape>>(total),
                         candidates.labelled() ? context.scratch<int64_t>(total) : nullptr, nullptr,
                         context.scratch<int>(candidates.rows),
                         exact_threshold<typename Shape::Number>(task.iou_threshold)};
  with_type(Reals{}, candidates.scores.dtype, [&]<class Score>(Score) {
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
  constexpr int kMostSlices = 256;
  const Ranking<Shape> ranking = rank_candidates<Shape>(task, context);
  const int64_t rows = task.candidates.rows;
  if (prefers_resident(task)) {
    return launch(resident_kernel<Shape>, rows, kResidentChunk, context, task, ranking);
  }
  Screening* screenings = context.scratch<Screening>(rows);
  for (int start = 0; start < task.candidates.count; start += kWideChunk) {
    const int slices = clamp(lesser(start, task.limit) / kWarp, kWideChunk / kWarp, kMostSlices);
    launch(screen_kernel<Shape>, rows * slices * kBlocksPerChunk, kThreads, context, task, ranking,
           screenings, start, slices);
    launch(settle_kernel<Shape>, rows, kWideChunk, context, task, ranking, screenings, start);
  }
}

struct WriteSelection {
  ListSelections task;

  __device__ void operator()(int64_t row) const {
    const int64_t place = take_digit(row, task.kept_stride);
    if (task.start(row) + place < task.ends[row]) task.write(row, row / task.classes, place);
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
