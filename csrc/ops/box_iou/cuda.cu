#include "cuda/launch.cuh"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

using namespace cuda;

template <class Shape, class Out>
struct WriteIou {
  const Shape *first, *second;
  int64_t rows, columns;
  Out* output;

  __device__ void operator()(int64_t index) const {
    int64_t row = index;
    const int64_t column = unravel(row, columns);
    int64_t image = row;
    unravel(image, rows);
    output[index] = static_cast<Out>(iou(first[row], second[image * columns + column]));
  }
};

template <class Shape, class Out>
void write_matrix(const PairwiseIou& task, const Shape* first, const Shape* second, Out* output,
                  const Context& context) {
  for_each(task.batch * task.rows * task.columns, context,
           WriteIou<Shape, Out>{first, second, task.rows, task.columns, output});
}

struct MakeRotatedBoxes {
  const double* values;
  RotatedBox<double>* boxes;

  __device__ void operator()(int64_t i) const {
    boxes[i] = RotatedBox<double>::from(values + 5 * i);
  }
};

const RotatedBox<double>* to_rotated_boxes(Array values, int64_t count, Context& context) {
  auto* boxes = context.scratch<RotatedBox<double>>(count);
  for_each(count, context, MakeRotatedBoxes{values.as<double>(), boxes});
  return boxes;
}

}  // namespace

template <>
void PairwiseIou::run<Target::kCuda>(Context& context) const {
  with_type(ComputeTypes{}, output.dtype, [&]<class Coord>(Coord) {
    write_matrix(*this, first.as<const Box<Coord>>(), second.as<const Box<Coord>>(),
                 output.as<Coord>(), context);
  });
}

template <>
void RotatedIou::run<Target::kCuda>(Context& context) const {
  const auto* a = to_rotated_boxes(first, batch * rows, context);
  const auto* b = to_rotated_boxes(second, batch * columns, context);
  with_type(ComputeTypes{}, output.dtype,
            [&]<class Coord>(Coord) { write_matrix(*this, a, b, output.as<Coord>(), context); });
}

}  // namespace detops
