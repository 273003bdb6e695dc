// One axis of a box that is cut into bins, each averaging evenly spaced bilinear samples.
//
// Note [Separable taps]
// A bilinear weight is a row weight times a column weight, and samples lie on a grid, so
//
//   bin(i, j) = sum over y, x of  weight_y(i, y) * weight_x(j, x) * map(y, x).
//
// An axis merges the samples of a bin into one (pixel, weight) tap per pixel they touch. The
// separable kernels need only these two members of it:
//
//   for_each_tap(bin, window, visit)   the bin's taps on pixels in `window`, ascending
//   reach(bins)                        a span that holds every tap of `bins`
#pragma once

#include "core/portable.h"

namespace detops {

enum class Border : uint8_t {
  kRepeat,  // the last pixel extends by one
  kFade,    // pixels past the last read as zero
};

// A point between pixel `low` and the next.
template <class Real>
struct Sample {
  int low;
  Real fraction;
};

template <class Real>
struct Interval {
  Real low, high;

  DETOPS_INLINE bool contains(Real value) const { return low <= value && value <= high; }
};

template <class Real>
struct BinAxis {
  // More samples than this would repeat float32 positions, and make cost follow the box.
  static constexpr int kMaxSamples = 1 << 24;

  Real start;
  Real bin_size;  // negative for an inverted box
  int samples;    // per bin
  int size;       // of the map
  Border border;

  static DETOPS_INLINE BinAxis over(Real start, Real length, int bins, int sampling_ratio, int size,
                                    Border border = Border::kRepeat) {
    const Real bin_size = length / static_cast<Real>(bins);
    const Real adaptive = clamp<Real>(std::ceil(bin_size), 0, kMaxSamples);
    const int samples = sampling_ratio > 0 ? sampling_ratio : static_cast<int>(adaptive);
    return {start, bin_size, samples, size, border};
  }

  // Ascends with `sample`, in an inverted box too. Each border rule rounds as its origin does.
  DETOPS_INLINE Real position(int bin, int sample) const {
    const Real centre = static_cast<Real>(bin_size < 0 ? samples - 1 - sample : sample) + Real(0.5);
    const Real count = static_cast<Real>(samples);
    if (border == Border::kFade) return start + (bin + centre / count) * bin_size;
    return start + bin * bin_size + centre * bin_size / count;
  }

  // The samples of `bin` whose positions lie in [low, high].
  DETOPS_INLINE Span samples_between(int bin, Real low, Real high) const {
    return where_between({0, samples}, low, high, [&](int i) { return position(bin, i); });
  }

  // The least position that lies on the map and touches a pixel of `window`. The most is its end.
  static DETOPS_INLINE Real least_near(Span window) {
    return static_cast<Real>(window.begin <= 1 ? -1 : window.begin - 1);
  }

  DETOPS_INLINE Span samples_near(int bin, Span window) const {
    if (window.empty()) return {};
    return samples_between(bin, least_near(window), static_cast<Real>(window.end));
  }

  // `at` must lie in [-1, size].
  DETOPS_INLINE Sample<Real> locate(Real at) const {
    at = clamp<Real>(at, 0, static_cast<Real>(border == Border::kFade ? size : size - 1));
    const int low = static_cast<int>(at);
    return {low, at - static_cast<Real>(low)};
  }

  template <class Visit>
  DETOPS_INLINE void for_each_tap(int bin, Span window, Visit visit) const {
    const Span near = samples_near(bin, window);
    if (near.empty()) return;
    const Real share = 1 / static_cast<Real>(samples);
    const auto emit = [&](int pixel, Real weight) {
      if (window.contains(pixel)) visit(pixel, weight * share);
    };
    // Samples ascend, so only `pixel` and the one after it can still gain weight.
    int pixel = -2;
    Real weight = 0, next_weight = 0;
    for (int i = near.begin; i < near.end; ++i) {
      const Sample<Real> sample = locate(position(bin, i));
      if (sample.low != pixel) {
        emit(pixel, weight);
        const bool adjacent = sample.low == pixel + 1;
        if (!adjacent) emit(pixel + 1, next_weight);
        weight = adjacent ? next_weight : 0;
        next_weight = 0;
        pixel = sample.low;
      }
      weight += 1 - sample.fraction;
      next_weight += sample.fraction;
    }
    emit(pixel, weight);
    emit(pixel + 1, next_weight);
  }

  // The lowest and the highest position in `bins`, which must have samples.
  DETOPS_INLINE Interval<Real> extremes(Span bins) const {
    const bool inverted = bin_size < 0;
    return {position(inverted ? bins.end - 1 : bins.begin, 0),
            position(inverted ? bins.begin : bins.end - 1, samples - 1)};
  }

  // Those of the first `bins` whose samples may lie in `range`.
  DETOPS_INLINE Span bins_between(int bins, Interval<Real> range) const {
    if (samples == 0) return {};
    const auto above = [&](int bin) { return position(bin, 0) > range.high; };
    const auto below = [&](int bin) { return position(bin, samples - 1) < range.low; };
    const bool inverted = bin_size < 0;
    return {first_where({0, bins}, [&](int bin) { return !(inverted ? above(bin) : below(bin)); }),
            first_where({0, bins}, [&](int bin) { return inverted ? below(bin) : above(bin); })};
  }

  // Two pixels of margin cover the border rules, and rounding between neighbouring bins.
  DETOPS_INLINE Span pixels_around(Real low, Real high) const {
    return {static_cast<int>(clamp<Real>(low - 2, 0, static_cast<Real>(size))),
            static_cast<int>(clamp<Real>(high + 3, 0, static_cast<Real>(size)))};
  }

  DETOPS_INLINE Span reach(Span bins) const {
    if (samples == 0) return {};
    const auto [low, high] = extremes(bins);
    return pixels_around(low, high);
  }
};

}  // namespace detops
