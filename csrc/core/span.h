// Ranges of pixels or bins, and binary search in them.
#pragma once

#include "core/scalar.h"

namespace detops {

// The integers in [begin, end).
struct Span {
  int begin = 0;
  int end = 0;

  DETOPS_INLINE int size() const { return end - begin; }
  DETOPS_INLINE bool empty() const { return end <= begin; }
  DETOPS_INLINE bool contains(int i) const { return begin <= i && i < end; }

  DETOPS_INLINE Span intersect(Span other) const {
    return {max_of(begin, other.begin), min_of(end, other.end)};
  }

  DETOPS_INLINE bool overlaps(Span other) const { return !intersect(other).empty(); }

  DETOPS_INLINE Span hull(Span other) const {
    if (empty()) return other;
    if (other.empty()) return *this;
    return {min_of(begin, other.begin), max_of(end, other.end)};
  }
};

struct Rectangle {
  Span rows, columns;

  DETOPS_INLINE int64_t area() const { return int64_t{rows.size()} * columns.size(); }
};

// Cuts [0, size) into spans of `length`, and returns the one at `index`. The last may be shorter.
DETOPS_INLINE Span nth_span(int index, int length, int size) {
  return {index * length, min_of(size, (index + 1) * length)};
}

// The first integer of `span` that passes `test`, which must turn from false to true only once.
template <class Test>
DETOPS_INLINE int first_where(Span span, Test test) {
  while (!span.empty()) {
    const int middle = span.begin + span.size() / 2;
    if (test(middle)) {
      span.end = middle;
    } else {
      span.begin = middle + 1;
    }
  }
  return span.begin;
}

// The integers of `span` whose value(i), which must ascend, lies in [low, high].
template <class Coord, class Value>
DETOPS_INLINE Span where_between(Span span, Coord low, Coord high, Value value) {
  if (span.empty()) return {};
  // Bisects for each end in turn. The first probe is the end itself, which usually stays.
  DETOPS_ROLLED_ON_GPU
  for (int upper = 0; upper < 2; ++upper) {
    Span open = span;
    for (int i = upper ? span.end - 1 : span.begin; !open.empty();
         i = open.begin + open.size() / 2) {
      const Coord at = value(i);
      if (upper ? at > high : !(at < low)) {
        open.end = i;
      } else {
        open.begin = i + 1;
      }
    }
    span = upper ? Span{span.begin, open.begin} : Span{open.begin, span.end};
  }
  return span;
}

}  // namespace detops
