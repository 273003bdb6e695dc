#include <algorithm>

#include "cpu/box_panel.h"
#include "cpu/parallel.h"
#include "ops/box_overlap/box_overlap.h"

namespace detops {
namespace {

constexpr int kColumnsPerJob = 256, kRowsPerJob = 64;

template <BoxShape Shape>
class OverlapWriter {
 public:
  using Coord = typename Shape::Coord;
  using Boxes = Panel<Shape, kColumnsPerJob>;
  static constexpr double kCyclesPerPair = AxisAligned<Shape> ? 1 : 10;

  explicit OverlapWriter(const BoxOverlap& task) : task_(task) {}

  void write_tile(int64_t image, int64_t top, int64_t left) const {
    const Boxes columns = second_boxes(image * task_.columns + left, task_.columns - left);
    const int64_t first = image * task_.rows + top;
    for (int64_t row = first; row < first + min_of<int64_t>(kRowsPerJob, task_.rows - top); ++row) {
      const auto box = Chunk<Shape>::repeating(task_.first_at<Shape>(row)).boxes;
      write(row * task_.columns + left, [&](int) { return box; }, columns);
    }
  }

  void write_pairs(int64_t top) const {
    const Boxes first(task_.rows - top, [&](int i) { return task_.first_at<Shape>(top + i); });
    write(top, [&](int i) { return first.at(i); }, second_boxes(top, task_.rows - top));
  }

 private:
  Boxes second_boxes(int64_t first, int64_t available) const {
    return {available, [&](int i) { return task_.second_at<Shape>(first + i); }};
  }

  // Writes the overlaps of first(i) with second.at(i), from `index` of the output on.
  template <class First>
  DETOPS_INLINE void write(int64_t index, First first, const Boxes& second) const {
    const bool narrows = !AxisAligned<Shape> && task_.output.dtype == kDType<float>;
    alignas(kCacheLine) Coord wide[kColumnsPerJob];
    Coord* out = narrows ? wide : task_.output.as<Coord>() + index;
    const int count = second.count;
    const auto fill = [&](const Measure<Coord> measure) {
      for (int i = 0; i < count; i += kLanes<Vec<Coord>>) {
        store_up_to(count - i, out + i, overlap(first(i), second.at(i), measure));
      }
    };
    // The commonest metric is so short that the choice between metrics would show.
    if (kIs<Shape, Box> && task_.measure.metric == Metric::kPlainIou) {
      fill({Metric::kPlainIou});
    } else {
      fill(task_.measure.as<Coord>());
    }
    if (narrows) std::copy_n(wide, count, task_.output.as<float>() + index);
  }

  const BoxOverlap& task_;
};

}  // namespace

template <>
void BoxOverlap::run<kTarget>(Context&) const {
  with_shape([&]<class Shape>(Shape) {
    const OverlapWriter<Shape> writer(*this);
    if (paired) {
      const double cycles = 10 * writer.kCyclesPerPair * min_of<int64_t>(rows, kColumnsPerJob);
      return parallel_for(ceil_div(rows, kColumnsPerJob), cycles, [&](int64_t job, Stateless) {
        writer.write_pairs(job * kColumnsPerJob);
      });
    }
    const int64_t across = ceil_div(columns, kColumnsPerJob), down = ceil_div(rows, kRowsPerJob);
    const double cycles = writer.kCyclesPerPair * min_of<int64_t>(rows + 8, kRowsPerJob) *
                          min_of<int64_t>(columns + 8, kColumnsPerJob);
    parallel_for(batch * down * across, cycles, [&](int64_t job, Stateless) {
      const int64_t left = unravel(job, across) * kColumnsPerJob;
      const int64_t top = unravel(job, down) * kRowsPerJob;
      writer.write_tile(job, top, left);
    });
  });
}

}  // namespace detops
