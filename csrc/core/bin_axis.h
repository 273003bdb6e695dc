// One axis of a box that is cut into bins, each averaging evenly spaced bilinear samples.
//
// Note [Separable taps]
// A bilinear weight is a row weight times a column weight, and samples lie on a grid, so
//
//   bin(i, j) = sum over y, x of  weight_y(i, y) * weight_x(j, x) * map(y, x).
//
// An axis merges the samples of a bin into one (pixel, weight) tap per pixel that they touch.
#pragma once

#include "core/span.h"

namespace detops {

enum class Border : uint8_t {
  kRepeat,  // the last pixel extends by one
  kFade,    // pixels past the last read as zero
};

// A point between pixel `low` and the next.
template <class Coord>
struct Sample {
  int low;
  Coord fraction;
};

template <class Coord>
struct Interval {
  Coord low, high;

  DETOPS_INLINE bool contains(Coord value) const { return low <= value && value <= high; }
};

template <class Coord>
struct BinAxis {
  // More samples than this would only repeat float32 positions, and the cost of a huge box would
  // have no bound.
  static constexpr int kMaxSamples = 1 << 24;

  Coord start;
  Coord bin_size;  // negative for an inverted box
  int samples;     // per bin
  int size;        // of the map
  Border border;

  static DETOPS_INLINE BinAxis over(Coord start, Coord length, int bins, int sampling_ratio,
                                    int size, Border border = Border::kRepeat) {
    const Coord bin_size = length / static_cast<Coord>(bins);
    const Coord adaptive = clamp<Coord>(std::ceil(bin_size), 0, kMaxSamples);
    const int samples = sampling_ratio > 0 ? sampling_ratio : static_cast<int>(adaptive);
    return {start, bin_size, samples, size, border};
  }

  // Ascends with `sample`, in an inverted box too. kFade rounds as TenfloweRS does, and
  // kRepeat as torchvision does.
  DETOPS_INLINE Coord position(int bin, int sample) const {
    const Coord centre =
        static_cast<Coord>(bin_size < 0 ? samples - 1 - sample : sample) + Coord(0.5);
    const Coord count = static_cast<Coord>(samples);
    if (border == Border::kFade) return start + (bin + centre / count) * bin_size;
    return start + bin * bin_size + centre * bin_size / count;
  }

  // The samples of `bin` whose positions lie in [low, high].
  DETOPS_INLINE Span samples_between(int bin, Coord low, Coord high) const {
    return where_between({0, samples}, low, high, [&](int i) { return position(bin, i); });
  }

  // The lowest position on the map that touches a pixel of `window`. The highest is `window.end`.
  static DETOPS_INLINE Coord min_position(Span window) {
    return static_cast<Coord>(window.begin <= 1 ? -1 : window.begin - 1);
  }

  DETOPS_INLINE Span samples_near(int bin, Span window) const {
    if (window.empty()) return {};
    return samples_between(bin, min_position(window), static_cast<Coord>(window.end));
  }

  // `at` must lie in [-1, size].
  DETOPS_INLINE Sample<Coord> sample_at(Coord at) const {
    at = clamp<Coord>(at, 0, static_cast<Coord>(border == Border::kFade ? size : size - 1));
    const int low = static_cast<int>(at);
    return {low, at - static_cast<Coord>(low)};
  }

  template <class Visit>
  DETOPS_INLINE void for_each_tap(int bin, Span window, Visit visit) const {
    const Span near = samples_near(bin, window);
    if (near.empty()) return;
    const Coord share = 1 / static_cast<Coord>(samples);
    // `visit` has one call site because it is inlined. With two axes nested, the number of copies
    // would be squared.
    int i = near.begin;
    Sample<Coord> sample = sample_at(position(bin, i));
    Coord weight = 0;  // from the samples between the last pixel and this one
    for (int pixel = sample.low;;) {
      const int first = i;
      Coord next_weight = 0;
      DETOPS_ROLLED_ON_GPU
      while (i < near.end && sample.low == pixel) {
        weight += 1 - sample.fraction;
        next_weight += sample.fraction;
        if (++i < near.end) sample = sample_at(position(bin, i));
      }
      if (window.contains(pixel)) visit(pixel, weight * share);
      if (first == near.end) return;
      pixel = i > first ? pixel + 1 : sample.low;
      weight = next_weight;
    }
  }

  // The lowest and the highest position in `bins`, which must have samples.
  DETOPS_INLINE Interval<Coord> extremes(Span bins) const {
    const bool inverted = bin_size < 0;
    return {position(inverted ? bins.end - 1 : bins.begin, 0),
            position(inverted ? bins.begin : bins.end - 1, samples - 1)};
  }

  // Among the bins [0, bins), those that may have a sample in `range`.
  DETOPS_INLINE Span bins_between(int bins, Interval<Coord> range) const {
    if (samples == 0) return {};
    const auto above = [&](int bin) { return position(bin, 0) > range.high; };
    const auto below = [&](int bin) { return position(bin, samples - 1) < range.low; };
    const bool inverted = bin_size < 0;
    return {first_where({0, bins}, [&](int bin) { return !(inverted ? above(bin) : below(bin)); }),
            first_where({0, bins}, [&](int bin) { return inverted ? below(bin) : above(bin); })};
  }

  // Two pixels of margin cover the border rules, and rounding between neighbouring bins.
  DETOPS_INLINE Span pixels_around(Coord low, Coord high) const {
    return {static_cast<int>(clamp<Coord>(low - 2, 0, static_cast<Coord>(size))),
            static_cast<int>(clamp<Coord>(high + 3, 0, static_cast<Coord>(size)))};
  }

  DETOPS_INLINE Span pixel_span(Span bins) const {
    if (samples == 0) return {};
    const auto [low, high] = extremes(bins);
    return pixels_around(low, high);
  }
};

}  // namespace detops
