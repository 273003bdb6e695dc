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
  Criterion<Shape> criterion;
  // [rows, count], in order. Kept ones move to the front of their row, over those already decided.
  CandidateList<Shape> sorted;
  int* indices;               // [rows, count]; -1 for those that fail the score threshold
  ChunkMasks<kChunk>* masks;  // [rows]
  KeptGrid<Shape> grid;

  template <class Score>
  __device__ void place(int64_t row, int position, Rank<Score> rank) const {
    const Candidates& candidates = task.candidates;
    if (position == 0) task.counts[row] = 0;
    if (task.owners) task.owners[position] = -1;
    indices[row * candidates.count + position] = rank.admitted() ? rank.index : -1;
    if (!rank.admitted()) return;
    sorted.from(row * candidates.count)
        .set(position, Candidate<Shape>::of(candidates, row, rank.index, criterion));
  }

  // Without a grid, or with few kept boxes, all of them are left to test.
  template <class Test>
  __device__ __forceinline__ auto search(int64_t row, const Candidate<Shape>& candidate, int kept,
                                         Test test) const {
    const CandidateList<Shape> list = sorted.from(row * task.candidates.count);
    if (grid.exists() && kept > kLongestList) return grid.search(row, candidate, list, kept, test);
    return typename KeptGrid<Shape>::Search{false, list, kept};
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
  before = warp_reduce(before, Add{});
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

template <class Shape, bool kPlain>
__global__ void __launch_bounds__(kThreads, kMinBlocks<typename Shape::Coord>)
    overlap_mask_kernel(const __grid_constant__ Call<Shape> call, int start) {
  constexpr int kBlocksPerRow = kChunk / kWarps;
  const int64_t row = blockIdx.x / kBlocksPerRow;
  const int i = blockIdx.x % kBlocksPerRow * kWarps + warp();
  const int kept = static_cast<int>(call.task.counts[row]);
  if (kept == call.task.limit || call.index_at(row, start + i) < 0) return;
  const CandidateList<Shape> sorted = call.sorted.from(row * call.task.candidates.count);
  const Candidate<Shape> candidate = sorted[start + i];

  const Rule<Shape, kPlain> rule{call.criterion};
  const auto search = call.search(row, candidate, kept, [&](int position) {
    return rule.suppresses(sorted[position], candidate);
  });
  const bool suppressed =
      search.passed || search.rest.first_suppressor(candidate, search.rest_count, rule) >= 0;
  call.masks[row].record(i, suppressed, candidate, sorted.from(start), rule);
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
    if (task.owners) task.owners[index] = index;
    if (call.grid.exists()) call.grid.insert(row, candidate, position);
  }
  if (threadIdx.x == 0) task.counts[row] = min_of(kept + outcome.rank.total, task.limit);
}

// A warp finds the best kept box that suppresses one of the dropped.
template <class Shape, bool kPlain>
__global__ void __launch_bounds__(kThreads, kMinBlocks<typename Shape::Coord>)
    owners_kernel(const __grid_constant__ Call<Shape> call) {
  const Suppress& task = call.task;
  const int index = blockIdx.x * kWarps + warp(), kept = static_cast<int>(*task.counts);
  // The vote keeps lane 0 from writing before the others have read.
  if (index >= task.candidates.count || __any_sync(kAllLanes, task.owners[index] >= 0)) return;
  const auto candidate = Candidate<Shape>::of(task.candidates, 0, index, call.criterion);
  const Rule<Shape, kPlain> rule{call.criterion};
  // Try the best kept boxes first. A large box would search many cells, and its owner is usually
  // among those best.
  int best = call.sorted.first_suppressor(candidate, min_of(kept, 4 * kWarp), rule);
  if (best >= 0) {
    if (lane() == 0) task.owners[index] = task.kept[best];
    return;
  }
  best = kept;
  const auto search = call.search(0, candidate, kept, [&](int position) {
    if (position < best && rule.suppresses(call.sorted[position], candidate)) best = position;
    return false;
  });
  best = warp_reduce(best, [](int a, int b) { return min_of(a, b); });
  // `search.rest` is the list of all kept boxes if the cells could not tell, or else the grid's
  // overflow list. The overflow list stores no positions, so a hit there also needs a scan of all
  // kept boxes.
  if (search.rest.boxes == call.sorted.boxes ||
      search.rest.first_suppressor(candidate, search.rest_count, rule) >= 0) {
    const int first = call.sorted.first_suppressor(candidate, best, rule);
    if (first >= 0) best = first;
  }
  if (lane() == 0) task.owners[index] = task.kept[best];
}

template <class Shape, bool kPlain>
void suppress(const Suppress& task, Context& context) {
  const Candidates& candidates = task.candidates;
  const int64_t rows = candidates.rows;
  const bool has_grid = task.limit > 2 * kLongestList && task.criterion<Shape>().is_local();
  const Call<Shape> call{
      .task = task,
      .criterion = task.criterion<Shape>(),
      .sorted = CandidateList<Shape>::allocate(candidates, candidates.count, context),
      .indices = context.scratch<int>(rows * candidates.count),
      .masks = context.scratch<ChunkMasks<kChunk>>(rows),
      .grid = has_grid ? KeptGrid<Shape>(task, context) : KeptGrid<Shape>()};
  with_type(ComputeTypes{}, candidates.scores.dtype,
            [&]<class Score>(Score) { sort<Shape, Score>(call, context); });
  for (int start = 0; start < candidates.count; start += kChunk) {
    launch(overlap_mask_kernel<Shape, kPlain>, rows * kChunk / kWarps, kThreads, context, call,
           start);
    launch(resolve_kernel<Shape>, rows, kChunk, context, call, start);
  }
  if (task.owners == nullptr) return;
  launch(owners_kernel<Shape, kPlain>, ceil_div(candidates.count, kWarps), kThreads, context, call);
}

}  // namespace

void suppress_wide(const Suppress& task, Context& context) {
  if (task.metric == Metric::kPlainIou) {
    return task.candidates.with_shape(
        PlainShapes{}, [&]<class Shape>(Shape) { suppress<Shape, true>(task, context); });
  }
  task.candidates.with_shape(SuppressedShapes{},
                             [&]<class Shape>(Shape) { suppress<Shape, false>(task, context); });
}

}  // namespace detops::cuda
