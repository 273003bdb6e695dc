// NMS of a few long rows with the whole GPU: a sort, and then two launches per chunk.
#include "ops/nms/cuda_grid.cuh"

namespace detops::cuda {
namespace {

constexpr int kChunk = 1024;
// A warp runs through this many kept boxes in about the time of a search's dependent loads.
constexpr int kLongestList = 4096;

template <BoxShape Shape>
struct Call {
  Suppress task;
  typename Shape::Coord iou_threshold;
  // [rows, count], in order. Kept ones move to the front of their row, over those already decided.
  CandidateList<Shape> sorted;
  int* indices;               // [rows, count]; -1 for those that fail the score threshold
  ChunkMasks<kChunk>* masks;  // [rows]
  KeptGrid<Shape> grid;

  template <class Score>
  __device__ void place(int64_t row, int position, Rank<Score> rank) const {
    const Candidates& candidates = task.candidates;
    if (position == 0) task.counts[row] = 0;
    indices[row * candidates.count + position] = rank.admitted() ? rank.index : -1;
    if (!rank.admitted()) return;
    sorted.from(row * candidates.count)
        .set(position, Candidate<Shape>::of(candidates, row, rank.index, iou_threshold));
  }

  __device__ int index_at(int64_t row, int position) const {
    return position < task.candidates.count ? indices[row * task.candidates.count + position] : -1;
  }
};

// A warp finds a candidate's position by counting those before it. For a few thousand, that one
// launch is quicker than a radix sort's many.
template <class Shape, class Score>
__global__ void __launch_bounds__(kThreads, kMinBlocks<typename Shape::Coord>)
    sort_by_counting_kernel(const __grid_constant__ Call<Shape> call) {
  const Candidates& candidates = call.task.candidates;
  int64_t row = int64_t{blockIdx.x} * kWarps + warp();
  const int index = unravel(row, candidates.count);
  if (row >= candidates.rows) return;
  const auto mine = Rank<Score>::of(candidates, row, index);
  int before = 0;
  for (int i = lane(); i < candidates.count; i += kWarp) {
    before += Rank<Score>::of(candidates, row, i) < mine;
  }
  before = warp_reduce(before, [](int a, int b) { return a + b; });
  if (lane() == 0) call.place(row, before, mine);
}

template <class Score>
struct MakeKeys {
  Candidates candidates;
  ScoreKey<Score>* keys;

  __device__ void operator()(int64_t i) const {
    int64_t row = i;
    const int index = unravel(row, candidates.count);
    keys[i] = Rank<Score>::of(candidates, row, index).key;
  }
};

template <class Shape, class Score>
struct PlaceInOrder {
  Call<Shape> call;
  const int64_t* order;

  __device__ void operator()(int64_t i) const {
    int64_t row = i;
    const int position = unravel(row, call.task.candidates.count);
    call.place(row, position, Rank<Score>::of(call.task.candidates, row, order[i]));
  }
};

template <class Shape, class Score>
void sort(const Call<Shape>& call, Context& context) {
  constexpr int64_t kMaxPairsToCount = 1 << 26;
  const Candidates& candidates = call.task.candidates;
  const int64_t total = candidates.rows * candidates.count;
  if (total <= kMaxPairsToCount / candidates.count) {
    return launch(sort_by_counting_kernel<Shape, Score>, ceil_div(total, kWarps), kThreads, context,
                  call);
  }
  auto* keys = context.scratch<ScoreKey<Score>>(total);
  for_each(total, context, MakeKeys<Score>{candidates, keys});
  const int64_t* order =
      context.argsort_rows({keys, kDType<ScoreKey<Score>>}, candidates.rows, candidates.count);
  for_each(total, context, PlaceInOrder<Shape, Score>{call, order});
}

template <class Shape>
__global__ void __launch_bounds__(kThreads, kMinBlocks<typename Shape::Coord>)
    overlap_mask_kernel(const __grid_constant__ Call<Shape> call, int start) {
  constexpr int kBlocksPerRow = kChunk / kWarps;
  const int64_t row = blockIdx.x / kBlocksPerRow;
  const int i = blockIdx.x % kBlocksPerRow * kWarps + warp();
  const int kept = static_cast<int>(call.task.counts[row]);
  if (kept == call.task.limit || call.index_at(row, start + i) < 0) return;
  const CandidateList<Shape> sorted = call.sorted.from(row * call.task.candidates.count);
  const Candidate<Shape> candidate = sorted[start + i];

  typename KeptGrid<Shape>::Search search{false, sorted, kept};
  if (call.grid.exists() && kept > kLongestList)
    search = call.grid.search(row, candidate, sorted, kept);
  const bool suppressed =
      search.suppressed || search.rest.suppresses(candidate, search.rest_count, call.iou_threshold);
  call.masks[row].record(i, suppressed, candidate, sorted.from(start), call.iou_threshold);
}

template <class Shape>
__global__ void __launch_bounds__(kChunk, 1)
    resolve_kernel(const __grid_constant__ Call<Shape> call, int start) {
  const Suppress& task = call.task;
  const int64_t row = blockIdx.x;
  const int kept = static_cast<int>(task.counts[row]);
  if (kept == task.limit || call.index_at(row, start) < 0) return;
  const int index = call.index_at(row, start + threadIdx.x);
  const auto outcome = call.masks[row].resolve(index >= 0);

  const CandidateList<Shape> sorted = call.sorted.from(row * task.candidates.count);
  const Candidate<Shape> candidate = sorted[outcome.kept ? start + threadIdx.x : start];
  __syncthreads();
  if (const int position = kept + outcome.rank.before; outcome.kept && position < task.limit) {
    task.kept[row * task.kept_stride + position] = index;
    sorted.set(position, candidate);
    if (call.grid.exists()) call.grid.insert(row, candidate, position);
  }
  if (threadIdx.x == 0) task.counts[row] = min_of(kept + outcome.rank.total, task.limit);
}

}  // namespace

void suppress_wide(const Suppress& task, Context& context) {
  const Candidates& candidates = task.candidates;
  const int64_t rows = candidates.rows;
  candidates.with_shape([&]<class Shape>(Shape) {
    const auto threshold = exact_threshold<typename Shape::Coord>(task.iou_threshold);
    const bool has_grid = task.limit > 2 * kLongestList && threshold >= 0;
    const Call<Shape> call{
        .task = task,
        .iou_threshold = threshold,
        .sorted = CandidateList<Shape>::allocate(candidates, candidates.count, context),
        .indices = context.scratch<int>(rows * candidates.count),
        .masks = context.scratch<ChunkMasks<kChunk>>(rows),
        .grid = has_grid ? KeptGrid<Shape>(task, threshold, context) : KeptGrid<Shape>()};
    with_type(ComputeTypes{}, candidates.scores.dtype,
              [&]<class Score>(Score) { sort<Shape, Score>(call, context); });
    for (int start = 0; start < candidates.count; start += kChunk) {
      launch(overlap_mask_kernel<Shape>, rows * kChunk / kWarps, kThreads, context, call, start);
      launch(resolve_kernel<Shape>, rows, kChunk, context, call, start);
    }
  });
}

}  // namespace detops::cuda
