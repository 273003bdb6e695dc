// NMS with a block per row, which filters, sorts and suppresses in one kernel, and stops when it
// has kept enough. Its scratch is the kept boxes and, for long rows, a shortlist.
#include "ops/nms/cuda_select.cuh"

namespace detops::cuda {
namespace {

constexpr int kChunk = 256;

template <BoxShape Shape>
struct Call {
  Suppress task;
  Criterion<Shape> criterion;
  CandidateList<Shape> kept;  // [rows, limit]
};

// Decides the `count` candidates of `ranks`, and returns the new number of kept boxes.
template <class Shape, class Score>
__device__ __forceinline__ int decide_chunk(const Call<Shape>& call, int64_t row,
                                            const Rank<Score>* ranks, int count, int kept_before) {
  __shared__ Aligned<Shape> boxes[kChunk];
  __shared__ int64_t labels[kChunk];
  __shared__ ChunkMasks<kChunk> masks;
  const Suppress& task = call.task;
  const CandidateList<Shape> chunk{boxes, labels}, kept = call.kept.from(row * task.limit);
  const int mine = threadIdx.x;
  if (mine < count) {
    chunk.set(mine, Candidate<Shape>::of(task.candidates, row, ranks[mine].index, call.criterion));
  }
  __syncthreads();
  for (int i = warp(); i < count; i += kResidentThreads / kWarp) {
    const Candidate<Shape> candidate = chunk[i];
    const Rule<Shape, true> rule{call.criterion};
    masks.record(i, kept.first_suppressor(candidate, kept_before, rule) >= 0, candidate, chunk,
                 rule);
  }
  __syncthreads();
  const auto outcome = masks.resolve(mine < count);
  if (const int position = kept_before + outcome.rank.before;
      outcome.kept && position < task.limit) {
    task.kept[row * task.kept_stride + position] = ranks[mine].index;
    kept.set(position, chunk[mine]);
  }
  __syncthreads();
  return min_of(kept_before + outcome.rank.total, task.limit);
}

template <class Shape, class Score>
__global__ void __launch_bounds__(kResidentThreads,
                                  sizeof(Shape) == 16 && sizeof(Score) == 4 ? 2 : 1)
    resident_kernel(int64_t first_row, const __grid_constant__ Call<Shape> call,
                    const __grid_constant__ Shortlists<Score> lists) {
  __shared__ RankBuffer<Score> buffer;
  const Candidates& candidates = call.task.candidates;
  const int64_t row = first_row + blockIdx.x;
  const bool has_list = lists.capacity > 0;
  int listed = has_list ? lists.sizes[row] : 0;
  bool lists_all = has_list && !lists.cuts[row].admitted();
  Rank<Score> after = Rank<Score>::first();
  int kept = 0;
  while (true) {
    const bool from_list = has_list && listed <= lists.capacity;
    const auto source = [&](int i) {
      return from_list ? lists.ranks[row * lists.capacity + i]
                       : Rank<Score>::of(candidates, row, i);
    };
    const auto [count, complete] =
        buffer.select(source, from_list ? listed : candidates.count, after);
    for (int first = 0; first < count && kept < call.task.limit; first += kChunk) {
      kept = decide_chunk(call, row, buffer.ranks + first, min_of(kChunk, count - first), kept);
    }
    if (kept == call.task.limit || (complete && (lists_all || !from_list))) break;
    if (count > 0) after = buffer.ranks[count - 1];

    // A list that ran out or overflowed makes way for the next.
    if (has_list && (complete || !from_list)) {
      buffer.reset(0);
      const Rank<Score> cut = lists.choose_cut(candidates, row, after, buffer);
      lists.append(candidates, row, {0, candidates.count}, after, cut, &buffer.filled);
      __syncthreads();
      listed = buffer.filled;
      lists_all = !cut.admitted();
      __syncthreads();
    }
  }
  if (threadIdx.x == 0) call.task.counts[row] = kept;
}

}  // namespace

void suppress_resident(const Suppress& task, Context& context) {
  const Candidates& candidates = task.candidates;
  candidates.with_shape(PlainShapes{}, [&]<class Shape>(Shape) {
    const Call<Shape> call{task, task.criterion<Shape>(),
                           CandidateList<Shape>::allocate(candidates, task.limit, context)};
    with_type(ComputeTypes{}, candidates.scores.dtype, [&]<class Score>(Score) {
      const Shortlists<Score> lists = make_shortlists<Score>(task, context);
      for (int64_t row = 0; row < candidates.rows; row += INT32_MAX) {
        launch(resident_kernel<Shape, Score>, candidates.rows - row, kResidentThreads, context, row,
               call, lists);
      }
    });
  });
}

}  // namespace detops::cuda
