#include "cpu/box_panel.h"
#include "cpu/parallel.h"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

template <class Coord>
void fill_matrix(const PairwiseIou& task) {
  constexpr int kRowsPerJob = 64;
  const int64_t panels = ceil_div(task.columns, kPanel), bands = ceil_div(task.rows, kRowsPerJob);
  const double cycles =
      1.0 * min_of<int64_t>(task.rows, kRowsPerJob) * min_of<int64_t>(task.columns, kPanel);
  parallel_for(task.batch * bands * panels, cycles, [&](int64_t job, Stateless) {
    const int64_t column = job % panels * kPanel, top = job / panels % bands * kRowsPerJob;
    const int64_t image = job / panels / bands;
    const Panel<Coord> panel(task.second, image * task.columns + column,
                             (image + 1) * task.columns);
    for (int64_t row = top; row < min_of(top + kRowsPerJob, task.rows); ++row) {
      Coord* out = task.output.as<Coord>() + (image * task.rows + row) * task.columns + column;
      panel.for_each_overlap(box_at<Coord>(task.first, image * task.rows + row),
                             [&](int i, auto v) { store_up_to(panel.count - i, out + i, v); });
    }
  });
}

}  // namespace

template <>
void PairwiseIou::run<kTarget>(Context&) const {
  with_type(ComputeTypes{}, output.dtype, [&]<class Coord>(Coord) { fill_matrix<Coord>(*this); });
}

}  // namespace detops
