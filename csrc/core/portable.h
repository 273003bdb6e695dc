// Scalar helpers that compile for the host and for the device.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define DETOPS_INLINE __host__ __device__ __forceinline__
#elif defined(__SANITIZE_ADDRESS__)
#define DETOPS_INLINE inline  // instrumented copies take many minutes to compile
#else
#define DETOPS_INLINE inline __attribute__((always_inline))
#endif

// For a large body with several callers, where copies would only slow the build.
#define DETOPS_OUTLINE __attribute__((noinline))

#if defined(__CUDA_ARCH__) || defined(__clang__)
#define DETOPS_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__) || defined(__SANITIZE_ADDRESS__)
#define DETOPS_UNROLL
#else
#define DETOPS_UNROLL _Pragma("GCC unroll 16")
#endif

namespace detops {

template <class T>
inline constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
DETOPS_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
DETOPS_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

// NaN gives `low`, so the result is always safe to convert to an integer.
template <class T>
DETOPS_INLINE constexpr T clamp(T value, T low, T high) {
  return lesser(greater(low, value), high);
}

template <class T, class U>
DETOPS_INLINE constexpr T ceil_div(T count, U step) {
  return (count + step - 1) / step;
}

// Of numbers that are not negative. 64-bit division is several times slower, and seldom needed.
DETOPS_INLINE int64_t quotient(int64_t number, int64_t divisor) {
  return ((number | divisor) >> 32) == 0
             ? static_cast<uint32_t>(number) / static_cast<uint32_t>(divisor)
             : number / divisor;
}

// Takes the last digit off a number in mixed radix.
template <class Radix>
DETOPS_INLINE Radix take_digit(int64_t& number, Radix radix) {
  const int64_t rest = quotient(number, radix);
  const auto digit = static_cast<Radix>(number - rest * radix);
  number = rest;
  return digit;
}

template <class... T>
DETOPS_INLINE bool all_finite(T... values) {
  return (((values - values) + ...) == 0);
}

// The integers in [begin, end).
struct Span {
  int begin = 0;
  int end = 0;

  DETOPS_INLINE int size() const { return end - begin; }
  DETOPS_INLINE bool empty() const { return end <= begin; }
  DETOPS_INLINE bool contains(int i) const { return begin <= i && i < end; }

  DETOPS_INLINE Span intersect(Span other) const {
    return {greater(begin, other.begin), lesser(end, other.end)};
  }

  DETOPS_INLINE bool overlaps(Span other) const { return !intersect(other).empty(); }

  DETOPS_INLINE Span hull(Span other) const {
    if (empty()) return other;
    if (other.empty()) return *this;
    return {lesser(begin, other.begin), greater(end, other.end)};
  }
};

struct Rectangle {
  Span rows, columns;

  DETOPS_INLINE int64_t area() const { return int64_t{rows.size()} * columns.size(); }
};

// The `index`-th run of `length` in [0, size).
DETOPS_INLINE Span nth_span(int index, int length, int size) {
  return {index * length, lesser(size, (index + 1) * length)};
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
template <class Real, class Value>
DETOPS_INLINE Span where_between(Span span, Real low, Real high, Value value) {
  if (span.empty()) return {};
  const int last = span.end - 1;
  if (value(span.begin) < low) {
    span.begin = first_where(span, [&](int i) { return value(i) >= low; });
  }
  if (value(last) > high) span.end = first_where(span, [&](int i) { return value(i) > high; });
  return span;
}

}  // namespace detops
