// Keypoints from heatmaps: each map is resized bicubically to a grid over its box, and the first
// peak of that is the keypoint. The resized map is never stored.
#pragma once

#include "core/box.h"
#include "core/maps.h"
#include "core/maximum.h"
#include "core/target.h"

namespace detops {

// The four pixels around a grid point, with torch's weights. The border pixels repeat.
template <class Acc>
struct CubicTaps {
  int pixel[4];
  Acc weight[4];

  // Pack is Acc, or a vector of it. Nothing is fused, so every device finds the same peak.
  template <class Pack, class Read>
  DETOPS_INLINE Pack blend(Read read) const {
    Pack sum = Pack(weight[0]) * read(pixel[0]);
    DETOPS_UNROLL
    for (int i = 1; i < 4; ++i) sum = sum + Pack(weight[i]) * read(pixel[i]);
    return sum;
  }
};

struct GridAxis {
  // The cost grows with the box's area, so a side longer than any JPEG's is refused.
  static constexpr int kMaxPoints = 65535;

  int points, size;  // size: of the heatmap

  template <class Coord>
  static DETOPS_INLINE GridAxis over(Coord length, int size) {
    return {static_cast<int>(std::ceil(clamp<Coord>(length, 1, kMaxPoints + 1))), size};
  }

  template <class Acc>
  DETOPS_INLINE CubicTaps<Acc> taps(int point) const {
    constexpr Acc kA = -0.75;
    const Acc at = static_cast<Acc>(size) / points * (point + Acc(0.5)) - Acc(0.5);
    const Acc low = std::floor(at), t = at - low;
    const auto near = [](Acc d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
    const auto far = [](Acc d) { return ((kA * d - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
    const auto pixel = [&](int step) { return clamp(static_cast<int>(low) + step, 0, size - 1); };
    return {{pixel(-1), pixel(0), pixel(1), pixel(2)},
            {far(t + 1), near(t), near(1 - t), far(1 - t + 1)}};
  }
};

struct Grid {
  GridAxis y, x;

  DETOPS_INLINE bool fits() const { return max_of(y.points, x.points) <= GridAxis::kMaxPoints; }
  DETOPS_INLINE unsigned index_of(unsigned row, unsigned column) const {
    return row * x.points + column;
  }
};

template <class Acc>
struct Peak {
  Acc value;
  unsigned index;  // in row-major order

  static DETOPS_INLINE Peak none() { return {kLowest<Acc>, UINT32_MAX}; }

  DETOPS_INLINE void update(Peak other) {
    const bool ties = !Order<Acc>::beats(value, other.value);
    if (Order<Acc>::beats(other.value, value) || (ties && other.index < index)) *this = other;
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

  template <class Acc>
  DETOPS_INLINE void report(int64_t map, Peak<Acc> peak) const {
    if (boxes.dtype.bytes == 8) {
      report_in(box<double>(map), map, peak);
    } else {
      report_in(box<float>(map), map, peak);
    }
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;

 private:
  template <class Coord>
  DETOPS_INLINE Box<Coord> box(int64_t map) const {
    return box_at<Coord>(boxes, quotient(map, heatmaps.channels));
  }

  template <class Coord>
  DETOPS_INLINE Grid grid_in(const Box<Coord>& box) const {
    if (!box.finite()) return {{1, heatmaps.height}, {1, heatmaps.width}};
    return {GridAxis::over(box.height(), heatmaps.height),
            GridAxis::over(box.width(), heatmaps.width)};
  }

  template <class Coord, class Acc>
  DETOPS_INLINE void report_in(const Box<Coord>& box, int64_t map, Peak<Acc> peak) const {
    const auto [down, across] = grid_in(box);
    const auto position = [](int point, GridAxis axis, Coord start, Coord length) {
      return (point + Coord(0.5)) * (max_of(length, Coord(1)) / axis.points) + start;
    };
    const auto write = [&](float& to, auto value) {
      to = box.finite() ? static_cast<float>(value) : kNaN<float>;
    };
    write(keypoints[3 * map], position(peak.index % across.points, across, box.x1, box.width()));
    write(keypoints[3 * map + 1], position(peak.index / across.points, down, box.y1, box.height()));
    write(keypoints[3 * map + 2], 1);
    write(scores[map], peak.value);
  }
};

}  // namespace detops
