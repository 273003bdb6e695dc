// Each lane owns a box and adds up its pairs in order, so threads and vector widths change no bit.
#include "cpu/box_panel.h"
#include "cpu/parallel.h"
#include "ops/box_overlap/gradient.h"

namespace detops {
namespace {

constexpr int kRowsPerJob = 64, kColumnsPerTile = 64;

template <BoxShape Shape>
class GradientWriter {
 public:
  using Coord = typename Shape::Coord;
  using V = Vec<Coord>;

  GradientWriter(const BoxOverlapBackward& task, int64_t image, int64_t top)
      : task_(task), image_(image), top_(top), own_(task.rows - top, [&](int i) {
          return task.first_at<Shape>(image * task.rows + top + i);
        }) {}

  void write() {
    for (auto& sum : sums_) sum = Sums::zero();
    for (int64_t left = 0; left < task_.columns; left += kColumnsPerTile) {
      const int64_t first = task_.paired ? top_ : image_ * task_.columns + left;
      add_tile(left, {task_.paired ? own_.count : task_.columns - left,
                      [&](int i) { return task_.second_at<Shape>(first + i); }});
    }
    for (int row = 0; row < own_.count; ++row) {
      GradientOf<Shape> gradient;
      for (int i = 0; i < Shape::kValues; ++i) {
        gradient.by[i] = sums_[row / kLanes<V>].by[i].lanes[row % kLanes<V>];
      }
      write_gradient<Shape>(task_, image_ * task_.rows + top_ + row, gradient);
    }
  }

 private:
  static_assert(kRowsPerJob == kColumnsPerTile, "a job of pairs needs as many of both");
  using Boxes = BoxPanel<Shape, kRowsPerJob>;
  using Sums = Gradient<V, Shape::kValues>;

  DETOPS_FLATTEN void add_tile(int64_t left, const Boxes& others) {
    const bool paired = task_.paired;
    const int columns = paired ? 1 : others.count;
    const Measure<Coord> measure = task_.measure.as<Coord>();
    for (int row = 0; row < own_.count; row += kLanes<V>) {
      alignas(kCacheLine) Coord grads[kColumnsPerTile][kLanes<V>];
      gather_grads(row, left, columns, grads);
      const auto own = own_.at(row);
      Sums sum = Sums::zero();
      for (int i = 0; i < columns; ++i) {
        const auto other = paired ? others.at(row) : others.repeating(i);
        sum = sum + overlap_gradient(own, other, measure, load<V>(grads[i]));
      }
      sums_[row / kLanes<V>] = sums_[row / kLanes<V>] + sum;
    }
  }

  // The last row repeats to fill the vector, as in a BoxPanel.
  void gather_grads(int row, int64_t left, int columns, Coord (*grads)[kLanes<V>]) const {
    with_type(ComputeTypes{}, task_.grad.dtype, [&]<class T>(T) {
      const int64_t stride = task_.column_stride;
      for (int lane = 0; lane < kLanes<V>; ++lane) {
        const int64_t y = top_ + min_of(row + lane, own_.count - 1);
        const T* from = task_.grad.as<T>() + task_.grad_index(image_, y, left);
        for (int i = 0; i < columns; ++i) grads[i][lane] = static_cast<Coord>(from[i * stride]);
      }
    });
  }

  const BoxOverlapBackward& task_;
  int64_t image_, top_;
  Boxes own_;
  Sums sums_[kRowsPerJob / kLanes<V>];
};

}  // namespace

template <>
void BoxOverlapBackward::run<kTarget>(Context&) const {
  with_shape([&]<class Shape>(Shape) {
    const int64_t down = ceil_div(rows, kRowsPerJob);
    const double cycles =
        (AxisAligned<Shape> ? 5.0 : 30.0) * min_of<int64_t>(rows, kRowsPerJob) * (columns + 4);
    parallel_for(batch * down, cycles, [&](int64_t job, Stateless) {
      const int64_t top = unravel(job, down) * kRowsPerJob;
      GradientWriter<Shape>(*this, job, top).write();
    });
  });
}

}  // namespace detops
