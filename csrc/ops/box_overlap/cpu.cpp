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
  using Boxes = BoxPanel<Shape, kColumnsPerJob>;
  static constexpr double kCyclesPerPair = AxisAligned<Shape> ? 1 : 10;

  explicit OverlapWriter(const BoxOverlap& task) : task_(task) {}

  DETOPS_FLATTEN void write_tile(int64_t image, int64_t top, int64_t left) const {
    const BoxOverlap task = task_;  // a copy, which no store can alias
    const Boxes columns = second_boxes(image * task.columns + left, task.columns - left);
    const int64_t first = image * task.rows + top;
    const int64_t end = first + min_of<int64_t>(kRowsPerJob, task.rows - top);
    const auto write_rows = [&](const Measure<Coord> measure) {
      for (int64_t row = first; row < end; ++row) {
        const auto box = Chunk<Shape>::repeating(task.first_at<Shape>(row)).boxes;
        write(task.output, row * task.columns + left, columns.count,
              [&](int i) { return overlap(box, columns.at(i), measure); });
      }
    };
    // The plain IoU is so cheap that a branch on the metric would slow it, so it gets its own loop.
    if (kIs<Shape, Box> && task.measure.metric == Metric::kPlainIou) {
      return write_rows({Metric::kPlainIou});
    }
    write_rows(task.measure.as<Coord>());
  }

  DETOPS_FLATTEN void write_pairs(int64_t top) const {
    const Boxes first(task_.rows - top, [&](int i) { return task_.first_at<Shape>(top + i); });
    const Boxes second = second_boxes(top, task_.rows - top);
    const Measure<Coord> measure = task_.measure.as<Coord>();
    write(task_.output, top, first.count,
          [&](int i) { return overlap(first.at(i), second.at(i), measure); });
  }

 private:
  DETOPS_OUTLINE Boxes second_boxes(int64_t first, int64_t available) const {
    return {available, [&](int i) { return task_.second_at<Shape>(first + i); }};
  }

  // overlaps(i) is the vector of values from i on.
  template <class Overlaps>
  static DETOPS_INLINE void write(Array output, int64_t index, int count, Overlaps overlaps) {
    const bool narrows = !AxisAligned<Shape> && output.dtype == kDType<float>;
    alignas(kCacheLine) Coord wide[kColumnsPerJob];
    Coord* out = narrows ? wide : output.as<Coord>() + index;
    for (int i = 0; i < count; i += kLanes<Vec<Coord>>)
      store_up_to(count - i, out + i, overlaps(i));
    if (narrows) std::copy_n(wide, count, output.as<float>() + index);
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
