// RoIAlign of rotated boxes, as in detectron2: the aligned grid of samples is laid out around the
// box's centre, and turned with it. Weights are then no longer separable.
#pragma once

#include "core/bin_axis.h"
#include "core/elementary.h"
#include "core/maps.h"
#include "core/region.h"
#include "core/target.h"

namespace detops {

// Positions along the axes are offsets from the centre: v along y, and u along x.
template <class Coord>
struct RotatedRegion : Region<BinAxis<Coord>> {
  using Axis = BinAxis<Coord>;

  Coord centre_y = 0, centre_x = 0, cos = 1, sin = 0;
  Coord share = 0;  // of one sample in its bin

  // Both are monotonic in v and in u, rounding included.
  DETOPS_INLINE Coord map_y(Coord v, Coord u) const { return (v * cos - u * sin) + centre_y; }
  DETOPS_INLINE Coord map_x(Coord v, Coord u) const { return (v * sin + u * cos) + centre_x; }

  DETOPS_INLINE Rectangle whole_map() const { return {{0, this->y.size}, {0, this->x.size}}; }

  // Each sample has four taps. See Note [Long sums].
  DETOPS_INLINE bool has_long_sums() const { return share * kLongSum < 4; }

  // Holds every tap of the box.
  DETOPS_INLINE Rectangle pixel_span(int height, int width) const {
    if (this->y.samples == 0 || this->x.samples == 0) return {};
    const auto [v0, v1] = this->y.extremes({0, height});
    const auto [u0, u1] = this->x.extremes({0, width});
    const auto pixels = [](const Axis& axis, Coord a, Coord b, Coord c, Coord d) {
      return axis.pixels_around(min_of(min_of(a, b), min_of(c, d)),
                                max_of(max_of(a, b), max_of(c, d)));
    };
    return {pixels(this->y, map_y(v0, u0), map_y(v0, u1), map_y(v1, u0), map_y(v1, u1)),
            pixels(this->x, map_x(v0, u0), map_x(v0, u1), map_x(v1, u0), map_x(v1, u1))};
  }

  // The positions on the map that touch a window, and a range of v and of u that holds them.
  struct View {
    Interval<Coord> y, x, v, u;
  };

  DETOPS_INLINE View view_of(Rectangle window) const {
    const Interval<Coord> ys{Axis::min_position(window.rows), static_cast<Coord>(window.rows.end)};
    const Interval<Coord> xs{Axis::min_position(window.columns),
                             static_cast<Coord>(window.columns.end)};
    const Coord half_y = (ys.high - ys.low) / 2, dy = (ys.low + half_y) - centre_y;
    const Coord half_x = (xs.high - xs.low) / 2, dx = (xs.low + half_x) - centre_x;
    // The slack covers rounding. It is capped, so that a huge box does not bring more samples into
    // view.
    const Coord slack =
        min_of(Coord(1e-6) * (std::abs(dy) + std::abs(dx) + ys.high + xs.high), Coord(16));
    const auto project = [&](Coord by_y, Coord by_x) {
      const Coord middle = dy * by_y + dx * by_x;
      const Coord half = half_y * std::abs(by_y) + half_x * std::abs(by_x) + slack;
      return Interval<Coord>{middle - half, middle + half};
    };
    return {ys, xs, project(cos, sin), project(-sin, cos)};
  }

  // Calls visit(y, x) with the position of each sample of a bin that is in `view`.
  template <class Visit>
  DETOPS_INLINE void for_each_sample(int i, int j, const View& view, Visit visit) const {
    const Span columns = this->x.samples_between(j, view.u.low, view.u.high);
    const Span rows =
        columns.empty() ? Span{} : this->y.samples_between(i, view.v.low, view.v.high);
    for (int row = rows.begin; row < rows.end; ++row) {
      const Coord v = this->y.position(i, row);
      const Span near = columns.size() > kFewSamples ? narrowed(columns, j, v, view) : columns;
      for (int column = near.begin; column < near.end; ++column) {
        const Coord u = this->x.position(j, column), y = map_y(v, u), x = map_x(v, u);
        if (view.y.contains(y) && view.x.contains(x)) visit(y, x);
      }
    }
  }

  // Calls visit(y, x, weight) for the four pixels around a position on the map.
  template <class Visit>
  DETOPS_INLINE void for_each_corner(Coord at_y, Coord at_x, Visit visit) const {
    const Sample<Coord> y = this->y.sample_at(at_y), x = this->x.sample_at(at_x);
    const int below = min_of(y.low + 1, this->y.size - 1);
    const int right = min_of(x.low + 1, this->x.size - 1);
    const Coord lower = y.fraction * share, upper = share - lower;
    visit(y.low, x.low, upper * (1 - x.fraction));
    visit(y.low, right, upper * x.fraction);
    visit(below, x.low, lower * (1 - x.fraction));
    visit(below, right, lower * x.fraction);
  }

 private:
  static constexpr int kFewSamples = 16;

  // Cuts a long row of samples down to those in `view`, which on a thin map are few.
  DETOPS_INLINE Span narrowed(Span columns, int j, Coord v, const View& view) const {
    const auto keep = [&](Interval<Coord> range, bool ascends, auto value) {
      const Coord sign = ascends ? 1 : -1;
      columns = where_between(
          columns, ascends ? range.low : -range.high, ascends ? range.high : -range.low,
          [&](int column) { return sign * value(this->x.position(j, column)); });
    };
    keep(view.y, sin < 0, [&](Coord u) { return map_y(v, u); });
    keep(view.x, cos > 0, [&](Coord u) { return map_x(v, u); });
    return columns;
  }
};

struct RotatedRois {
  Array rois;  // [K, 6]: batch index, cx, cy, w, h, degrees counter-clockwise
  double spatial_scale;
  int sampling_ratio;

  template <class Coord>
  DETOPS_INLINE RotatedRegion<Coord> region_of(int64_t row, const Maps& maps,
                                               const Maps& pooled) const {
    const Coord* roi = rois.as<Coord>() + 6 * row;
    const RoiStatus status = status_of_index(roi[0], maps.batch, OutOfRangeIndex::kRefused);
    if (status != RoiStatus::kPooled) return {{status}};
    const auto scale = static_cast<Coord>(spatial_scale);
    const Coord x = roi[1] * scale - Coord(0.5), y = roi[2] * scale - Coord(0.5);
    const Coord width = roi[3] * scale, height = roi[4] * scale;
    if (!all_finite(x, y, width, height, roi[5])) return {{RoiStatus::kNonFinite}};
    const auto axis = [&](Coord length, int bins, int size) {
      return BinAxis<Coord>::over(-length / 2, length, bins, sampling_ratio, size);
    };
    const BinAxis<Coord> down = axis(height, pooled.height, maps.height);
    const BinAxis<Coord> across = axis(width, pooled.width, maps.width);
    if (maps.area() == 0) return {{RoiStatus::kPadding}};
    const SinCos<double> angle = sin_cos_degrees(roi[5]);
    const Coord samples = static_cast<Coord>(down.samples) * static_cast<Coord>(across.samples);
    return {{status, 0, static_cast<int64_t>(roi[0]), down, across},
            y,
            x,
            static_cast<Coord>(angle.cos),
            static_cast<Coord>(angle.sin),
            1 / max_of(samples, Coord(1))};
  }
};

struct RotatedForward {
  Maps input;
  RotatedRois boxes;
  Maps output;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

struct RotatedBackward {
  Maps grad_output;
  RotatedRois boxes;
  Maps grad_input;

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
