// Pools windows of stride 1 with three comparisons each, whatever their size (van Herk, Gil and
// Werman).
#pragma once

#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

// Windows are cut into groups of `kernel`, so each is the end of one group's span and the start of
// the next. Window i covers the pixels from start + i on, of which those in [0, size) exist.
//
//   take(best, pixel)   the larger of the two
//   part(i)             room for a Pack, until window i is finished
//   finish(i, a, b)     gets the two parts of window i
template <class Pack, class Take, class Part, class Finish>
DETOPS_INLINE void slide_window(int64_t kernel, int64_t start, int64_t windows, int64_t size,
                                const Pack& padding, Take take, Part part, Finish finish) {
  for (int64_t first = 0; first < windows; first += kernel) {
    const int64_t end = min_of(first + kernel, windows);
    Pack best = padding;
    const auto extend = [&](int64_t i) {
      if (static_cast<uint64_t>(start + i) < static_cast<uint64_t>(size)) {
        best = take(best, start + i);
      }
    };
    for (int64_t i = first + kernel - 1; i >= end; --i) extend(i);
    for (int64_t i = end - 1; i >= first; --i) {
      extend(i);
      part(i) = best;
    }
    best = padding;
    for (int64_t i = first; i < end; ++i) {
      finish(i, part(i), best);
      extend(i + kernel);
    }
  }
}

}  // namespace DETOPS_ISA
}  // namespace detops
