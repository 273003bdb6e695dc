// Keypoints from heatmaps: each map is resized bicubically to a grid over its box, and the first
// peak of that is the keypoint. The resized map is never stored.
#pragma once

#include "core/box.h"
#include "core/maps.h"
#include "core/maximum.h"
#include "core/target.h"

namespace detops {

// The four pixels around a grid point, with torch's weights. The border pixels repeat.
template <class S>
struct CubicTaps {
  int pixel[4];
  S weight[4];

  // Pack is S, or a vector of it. Nothing is fused, so every device finds the same peak.
  template <class Pack, class Read>
  DETOPS_INLINE Pack blend(Read read) const {
    Pack sum = Pack(weight[0]) * read(pixel[0]);
    DETOPS_UNROLL
    for (int i = 1; i < 4; ++i) sum = sum + Pack(weight[i]) * read(pixel[i]);
    return sum;
  }
};

struct GridAxis {
  // A larger box gets a coarser grid than its pixels, so that cost does not follow the box.
  static constexpr int kMostPoints = 2048;

  int points, size;  // size: of the heatmap

  template <class Real>
  static DETOPS_INLINE GridAxis over(Real length, int size) {
    return {static_cast<int>(std::ceil(clamp<Real>(length, 1, kMostPoints))), size};
  }

  template <class S>
  DETOPS_INLINE CubicTaps<S> taps(int point) const {
    constexpr S kA = -0.75;
    const S at = static_cast<S>(size) / points * (point + S(0.5)) - S(0.5);
    const S low = std::floor(at), t = at - low;
    const auto near = [](S d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
    const auto far = [](S d) { return ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
    const auto pixel = [&](int step) { return clamp(static_cast<int>(low) + step, 0, size - 1); };
    return {{pixel(-1), pixel(0), pixel(1), pixel(2)},
            {far(t + 1), near(t), near(1 - t), far(1 - t + 1)}};
  }
};

struct Grid {
  GridAxis y, x;
};

template <class S>
struct Peak {
  S value;
  int place;  // in row-major order

  static DETOPS_INLINE Peak none() { return {kLowest<S>, INT32_MAX}; }

  DETOPS_INLINE void offer(Peak other) {
    const bool ties = !Order<S>::beats(value, other.value);
    if (Order<S>::beats(other.value, value) || (ties && other.place < place)) *this = other;
  }
};

struct FindKeypoints {
  Maps heatmaps;     // contiguous, in float32 or float64
  Array boxes;       // [K, 4]
  float* keypoints;  // [K, P, 3]
  float* scores;     // [K, P]

  // `map` counts over boxes and then keypoints.
  DETOPS_INLINE Grid grid(int64_t map) const {
    return boxes.dtype.bytes == 8 ? grid_in(box<double>(map)) : grid_in(box<float>(map));
  }

  template <class S>
  DETOPS_INLINE void report(int64_t map, Peak<S> peak) const {
    boxes.dtype.bytes == 8 ? report_in(box<double>(map), map, peak)
                           : report_in(box<float>(map), map, peak);
  }

  template <Target>
  void run(Context&) const;

 private:
  template <class Real>
  DETOPS_INLINE Box<Real> box(int64_t map) const {
    return Box<Real>::from(boxes.as<Real>() + 4 * quotient(map, heatmaps.channels));
  }

  template <class Real>
  DETOPS_INLINE Grid grid_in(const Box<Real>& box) const {
    return {GridAxis::over(box.height(), heatmaps.height),
            GridAxis::over(box.width(), heatmaps.width)};
  }

  template <class Real, class S>
  DETOPS_INLINE void report_in(const Box<Real>& box, int64_t map, Peak<S> peak) const {
    const auto [down, across] = grid_in(box);
    const auto position = [](int point, GridAxis axis, Real start, Real length) {
      return (point + Real(0.5)) * (greater(length, Real(1)) / axis.points) + start;
    };
    const auto write = [&](float& to, auto value) {
      to = box.finite() ? static_cast<float>(value) : kNaN<float>;
    };
    write(keypoints[3 * map], position(peak.place % across.points, across, box.x1, box.width()));
    write(keypoints[3 * map + 1], position(peak.place / across.points, down, box.y1, box.height()));
    write(keypoints[3 * map + 2], 1);
    write(scores[map], peak.value);
  }
};

}  // namespace detops
