// A heatmap's rows are stretched to the grid's width once. Each row of the grid then blends four of
// them in vectors, and only its maximum is kept.
#include <vector>

#include "cpu/buffer.h"
#include "cpu/interleave.h"
#include "cpu/order.h"
#include "cpu/parallel.h"
#include "ops/keypoints/keypoints.h"

namespace detops {
namespace {

template <class Acc>
class PeakFinder {
 public:
  Peak<Acc> find(const Maps& heatmaps, int64_t map, Grid grid) {
    pitch_ = round_up(grid.x.points, kLanes<V>);
    gather_rows(heatmaps.at<Acc>(0, 0) + map * heatmaps.area(), grid);
    stretch_rows(grid.x);
    const int row = first_highest_row();
    const CubicTaps<Acc> taps = row_taps_[row];
    Peak<Acc> peak = Peak<Acc>::none();
    for (int x = 0; x < grid.x.points; ++x) {
      peak.update({blend_rows<Acc>(taps, x), grid.index_of(row, x)});
    }
    return peak;
  }

 private:
  using V = Vec<Acc>;

  // Keeps only the rows that the grid taps, and renumbers the taps to match.
  void gather_rows(const Acc* heatmap, Grid grid) {
    const int64_t width = grid.x.size;
    Acc* rows = tapped_.reserve(min_of(grid.y.size, 4 * grid.y.points) * width);
    row_taps_.clear();
    height_ = 0;
    for (int point = 0, last = -1; point < grid.y.points; ++point) {
      for (int& y : row_taps_.emplace_back(grid.y.taps<Acc>(point)).pixel) {
        if (y > last) {
          std::copy_n(heatmap + y * width, width, rows + height_++ * width);
          last = y;
        }
        y += height_ - 1 - last;
      }
    }
  }

  // With the rows transposed, vectors run down their columns and share their taps. The last point
  // repeats to fill the pitch.
  void stretch_rows(GridAxis across) {
    const int height = height_, width = across.size, lanes = round_up(height, kLanes<V>);
    Acc* columns = columns_.reserve(int64_t{width} * lanes);
    Acc* points = points_.reserve(pitch_ * lanes);
    interleave({{tapped_.data(), kDType<Acc>}, width, 1, height, width, 0}, columns, lanes);
    for (int x = 0; x < pitch_; ++x) {
      const CubicTaps<Acc> taps = across.taps<Acc>(min_of(x, across.points - 1));
      for (int64_t y = 0; y < lanes; y += kLanes<V>) {
        const auto read = [&](int64_t column) { return load<V>(columns + column * lanes + y); };
        store(points + int64_t{x} * lanes + y, taps.template blend<V>(read));
      }
    }
    deinterleave(points, lanes,
                 {{rows_.reserve(pitch_ * height), kDType<Acc>}, pitch_, 1, height, pitch_, 0});
  }

  template <class Pack>
  DETOPS_INLINE Pack blend_rows(const CubicTaps<Acc>& taps, int x) const {
    return taps.template blend<Pack>(
        [&](int y) { return load<Pack>(rows_.data() + y * pitch_ + x); });
  }

  int first_highest_row() const {
    Maximum<V, 1> by_lane(V(kLowest<Acc>), {});
    for (int row = 0; row < std::ssize(row_taps_); ++row) {
      const CubicTaps<Acc> taps = row_taps_[row];
      V highest = blend_rows<V>(taps, 0);
      for (int x = kLanes<V>; x < pitch_; x += kLanes<V>) {
        highest = Order<V>::max(highest, blend_rows<V>(taps, x));
      }
      by_lane.update(highest, {static_cast<Acc>(row)});
    }
    Acc values[kLanes<V>], rows[kLanes<V>];
    store(values, by_lane.value);
    store(rows, by_lane.argmax[0]);
    Peak<Acc> peak = Peak<Acc>::none();
    for (int i = 0; i < kLanes<V>; ++i) peak.update({values[i], static_cast<unsigned>(rows[i])});
    return peak.index;
  }

  int64_t pitch_ = 0;
  int height_ = 0;  // of the tapped rows
  std::vector<CubicTaps<Acc>> row_taps_;
  Buffer<Acc> tapped_, columns_, points_, rows_;
};

}  // namespace

template <>
void FindKeypoints::run<kTarget>(Context&) const {
  const int64_t maps = heatmaps.batch * heatmaps.channels;
  double cycles = 2.0 * heatmaps.numel();
  for (int64_t map = 0; map < maps; map += heatmaps.channels) {
    cycles += 1.0 * heatmaps.channels * grid(map).y.points * grid(map).x.points;
  }
  with_type(ComputeTypes{}, heatmaps.dtype, [&]<class Acc>(Acc) {
    parallel_jobs<PeakFinder<Acc>>(maps, cycles, [&](int64_t map, auto& finder) {
      report(map, finder.find(heatmaps, map, grid(map)));
    });
  });
}

}  // namespace detops
