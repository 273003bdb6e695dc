#include "cpu/product.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace {

constexpr int kLine = kCacheLine / sizeof(float);
constexpr int kLinesPerStep = 8;  // of the next panel

struct Run {
  const float *left, *panel;
  int64_t left_stride;
  int depth;
  float* sums;
  bool adds;  // whether to add to `sums` or overwrite them
  // What later runs will need: the left rows at this distance, and these lines of a panel.
  int64_t to_next_left;
  const float* upcoming;
  int64_t upcoming_step;
};

template <int kRows, int kVectors, bool kTransposed>
DETOPS_FLATTEN void multiply(const Run& run) {
  FloatVec sums[kRows][kVectors] = {};
  const float *left = run.left, *panel = run.panel, *upcoming = run.upcoming;
  const int64_t stride = kTransposed ? 1 : run.left_stride;
  const auto add_term = [&] {
    FloatVec right[kVectors];
    DETOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = load<FloatVec>(panel + v * kFloatLanes);
    DETOPS_UNROLL
    for (int r = 0; r < kRows; ++r) {
      DETOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = multiply_add(left[r * stride], right[v], sums[r][v]);
      }
    }
    if constexpr (kTransposed) __builtin_prefetch(left + run.to_next_left, 0, 2);
    left += kTransposed ? run.left_stride : 1;
    panel += kPanelWidth;
  };

  // A step uses up one cache line of each left row, and fetches one for the next rows.
  for (int step = run.depth / kLine; step > 0; --step) {
    DETOPS_UNROLL
    for (int r = 0; r < kRows && !kTransposed; ++r) {
      __builtin_prefetch(left + run.to_next_left + r * stride);
    }
    DETOPS_ROLLED
    for (int i = 0; i < kLinesPerStep; ++i, upcoming += run.upcoming_step) {
      prefetch<FloatVec>(upcoming);
      DETOPS_UNROLL
      for (int j = 0; j < kLine / kLinesPerStep; ++j) add_term();
    }
  }
  DETOPS_ROLLED
  for (int rest = run.depth % kLine; rest > 0; --rest) add_term();

  DETOPS_UNROLL
  for (int r = 0; r < kRows; ++r) {
    DETOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* to = run.sums + r * kPanelWidth + v * kFloatLanes;
      store(to, run.adds ? load<FloatVec>(to) + sums[r][v] : sums[r][v]);
    }
  }
}

}  // namespace

void PanelProduct::add_run(Span span, int64_t first) const {
  const int terms = static_cast<int>(min_of<int64_t>(kProductDepth, depth - first));
  const bool is_last = first + terms == depth;
  // The first groups of rows share out the fetching of the next run of a panel.
  const int fetched = span.begin / kProductRows * kLinesPerStep * terms;
  const bool fetches = fetched < terms * kPanelWidth && rows > kProductRows;
  const float* upcoming = is_last ? next_panel : panel + (first + terms) * kPanelWidth;
  const bool wraps = span.end == rows && !is_last;
  const int64_t to_next_rows = wraps ? terms - span.begin * left_stride : span.size() * left_stride;
  const Run run{.left = left + (left_is_transposed ? first * left_stride + span.begin
                                                   : span.begin * left_stride + first),
                .panel = panel + first * kPanelWidth,
                .left_stride = left_stride,
                .depth = terms,
                .sums = sums + span.begin * kPanelWidth,
                .adds = adds || first > 0,
                .to_next_left = left_is_transposed ? terms * left_stride : to_next_rows,
                .upcoming = fetches ? upcoming + fetched : panel,
                .upcoming_step = fetches ? kLine : 0};
  with_constant<kProductRows>(span.size(), [&](auto row_count) {
    with_constant<kPanelVectors>(ceil_div(columns, kFloatLanes), [&](auto vectors) {
      left_is_transposed ? multiply<row_count, vectors, true>(run)
                         : multiply<row_count, vectors, false>(run);
    });
  });
}

}  // namespace DETOPS_ISA
}  // namespace detops
