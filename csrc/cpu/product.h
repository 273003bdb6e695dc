// The float32 matrix product that every convolution comes down to.
//
// Note [Product]
// The right operand is packed into *panels*: a few vectors of columns, with the rows of one panel
// adjacent in memory. The left operand is read in place, one broadcast number at a time. The
// micro-kernel keeps kProductRows rows of a panel's sums in registers.
//
// A sum is taken in runs of kProductDepth terms, and the runs are then added in order. That keeps
// its error low, and its bits do not depend on how the caller divides rows and panels over threads.
#pragma once

#include "cpu/simd.h"

namespace detops {
inline namespace DETOPS_ISA {

using FloatVec = Vec<float>;
inline constexpr int kFloatLanes = kLanes<FloatVec>;

// The sums fill three quarters of the registers, and the operands need most of the rest.
inline constexpr int kProductRows = 6, kPanelVectors = native::kRegisters / 8;
inline constexpr int kPanelWidth = kPanelVectors * kFloatLanes;
inline constexpr int kProductDepth = 256;

// For the cost of a job.
inline constexpr double kMultiplyAddsPerCycle = 2 * kFloatLanes;

struct PanelProduct {
  const float* left;  // [rows, depth]
  int64_t left_stride;
  int rows;
  const float* panel;  // [depth, kPanelWidth], of which `columns` count
  int columns;
  int64_t depth;
  float* sums;                      // [rows, kPanelWidth]
  const float* next_panel;          // to fetch meanwhile; it need not be valid
  bool left_is_transposed = false;  // if so, `left` is [depth, rows]
  bool adds = false;                // whether to add to `sums` or overwrite them

  // Calls before(rows) and after(rows) around the last work on each Span of rows, so that the
  // caller's traffic with memory overlaps the arithmetic.
  template <class Before, class After>
  DETOPS_INLINE void run(Before before, After after) const {
    for (int64_t first = 0; first < depth; first += kProductDepth) {
      const bool is_last = first + kProductDepth >= depth;
      for (int group = 0; group * kProductRows < rows; ++group) {
        const Span span = nth_span(group, kProductRows, rows);
        if (is_last) before(span);
        add_run(span, first);
        if (is_last) after(span);
      }
    }
  }

  void run() const {
    run([](Span) {}, [](Span) {});
  }

 private:
  // The terms from `first` on, of up to kProductRows rows.
  void add_run(Span span, int64_t first) const;
};

// Rounds a row stride up to an odd number of cache lines. Rows a multiple of a page apart would all
// compete for one cache set.
inline int64_t padded_stride(int64_t floats) {
  constexpr int64_t kLine = kCacheLine / sizeof(float);
  return (ceil_div(floats, kLine) | 1) * kLine;
}

}  // namespace DETOPS_ISA
}  // namespace detops
