// Separable pooling of many tiny boxes, straight from their taps. See Note [Routes].
#pragma once

#include <algorithm>

#include "cpu/tap_plan.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Acc>
struct BoxTaps {
  AxisTaps<Acc> rows, columns;
};

// Pools one box. Bins without any tap get `fill`.
template <class Acc>
void pool_taps(const Maps& maps, int64_t image, const BoxTaps<Acc>& taps, Acc fill,
               const Maps& output, int64_t box);

// Adds the gradient of one box onto `sums`, which are of type Acc.
template <class Acc>
void pool_taps_backward(const Maps& pooled, int64_t box, const BoxTaps<Acc>& taps, const Maps& sums,
                        int64_t image);

// Several sums of one dense gradient, each over a run of the boxes. Their number follows from the
// shapes alone, so the result does not depend on the threads.
template <class Acc>
class GradientCopies {
 public:
  static bool fit(const Pyramid& output) {
    return output.levels == 1 && output.level[0].numel() <= kMaxElements;
  }

  GradientCopies(const Maps& output, int64_t boxes);

  int64_t count() const { return count_; }
  Maps cleared(int64_t copy) const;
  void write_total() const;

 private:
  static constexpr int64_t kMaxElements = kMaxPixelBytes / sizeof(Acc);

  Maps output_;
  int64_t count_;
  Buffer<Acc> sums_;
};

// See Note [Long sums].
inline bool may_have_long_sums(const Pyramid& input) {
  return std::any_of(input.level, input.level + input.levels,
                     [](const Maps& maps) { return max_of(maps.height, maps.width) > kLongSum; });
}

inline constexpr double kCyclesPerTinyBox = 200;

template <class Acc>
DETOPS_INLINE void collect_taps(const auto& region, const Pyramid& maps, const Maps& pooled,
                                BoxTaps<Acc>& taps) {
  const Maps& level = maps.level[region.level];
  taps.rows.collect(region.y, region.pooled() ? pooled.height : 0, level.height);
  taps.columns.collect(region.x, region.pooled() ? pooled.width : 0, level.width);
}

// A small result may still average a large box, which needs vectors. So we estimate the work from
// a sample of the boxes.
template <class Acc, class Coord, SeparableBoxes Boxes>
bool go_unplanned(const Pyramid& maps, const Boxes& boxes, const Maps& pooled) {
  constexpr int kSamples = 17, kMostTerms = 512;
  if (!are_tiny_boxes(pooled)) return false;
  BoxTaps<Acc> taps;
  double terms = 0;
  for (int i = 0; i < kSamples; ++i) {
    const int64_t box = pooled.batch / kSamples * i;
    collect_taps(boxes.template region_of<Coord>(box, maps, pooled), maps, pooled, taps);
    terms += 1.0 * pooled.channels * taps.rows.taps.size() * taps.columns.taps.size();
  }
  return terms <= kSamples * kMostTerms;
}

// Calls body(box, region, taps) for the boxes of one of `parts` equal runs.
template <class Acc, class Coord, SeparableBoxes Boxes, class Body>
DETOPS_FLATTEN void for_each_tiny_box(const Pyramid& maps, const Boxes& boxes, const Maps& pooled,
                                      int64_t part, int64_t parts, BoxTaps<Acc>& taps, Body body) {
  const int64_t end = pooled.batch * (part + 1) / parts;
  // Regions are computed a batch ahead. The loops over taps often mispredict, and would otherwise
  // also wait each time for the divisions that place a box.
  constexpr int kAhead = 64;
  decltype(boxes.template region_of<Coord>(0, maps, pooled)) regions[kAhead];
  for (int64_t first = pooled.batch * part / parts; first < end; first += kAhead) {
    const int count = static_cast<int>(min_of<int64_t>(kAhead, end - first));
    for (int i = 0; i < count; ++i) {
      regions[i] = boxes.template region_of<Coord>(first + i, maps, pooled);
    }
    for (int i = 0; i < count; ++i) {
      collect_taps(regions[i], maps, pooled, taps);
      body(first + i, regions[i], taps);
    }
  }
}

template <class Acc, class Coord, SeparableBoxes Boxes>
void pool_unplanned(const Pyramid& input, const Boxes& boxes, const Maps& output, Acc outside) {
  host.mark("detops route: unplanned");
  const double cycles = kCyclesPerTinyBox * output.batch;
  const int64_t parts = 8 * threads_for(cycles);
  parallel_jobs<BoxTaps<Acc>>(parts, cycles, [&](int64_t part, BoxTaps<Acc>& scratch) {
    for_each_tiny_box<Acc, Coord>(
        input, boxes, output, part, parts, scratch, [&](int64_t box, auto& region, auto& taps) {
          const Acc fill = region.pooled() ? outside : Acc(region.fill_value());
          pool_taps(input.level[region.level], region.image, taps, fill, output, box);
        });
  });
}

template <class Acc, class Coord, SeparableBoxes Boxes>
void pool_unplanned_backward(const Maps& pooled, const Boxes& boxes, const Pyramid& output) {
  host.mark("detops route: unplanned");
  const GradientCopies<Acc> copies(output.level[0], pooled.batch);
  const double cycles = kCyclesPerTinyBox * pooled.batch;
  parallel_jobs<BoxTaps<Acc>>(copies.count(), cycles, [&](int64_t copy, BoxTaps<Acc>& scratch) {
    const Maps sums = copies.cleared(copy);
    for_each_tiny_box<Acc, Coord>(output, boxes, pooled, copy, copies.count(), scratch,
                                  [&](int64_t box, auto& region, auto& taps) {
                                    pool_taps_backward(pooled, box, taps, sums, region.image);
                                  });
  });
  copies.write_total();
}

}  // namespace DETOPS_ISA
}  // namespace detops
