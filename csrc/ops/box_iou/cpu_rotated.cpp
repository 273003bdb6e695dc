#include <algorithm>

#include "cpu/box_chunk.h"
#include "cpu/parallel.h"
#include "ops/box_iou/box_iou.h"

namespace detops {
namespace {

using Boxes = Chunk<RotatedBox<double>>;

constexpr int kColumnsPerJob = 256, kRowsPerJob = 64;

RotatedBox<double> rotated_at(Array boxes, int64_t index) {
  return RotatedBox<double>::from(boxes.as<double>() + 5 * index);
}

void fill_tile(const RotatedIou& task, int64_t image, int64_t top, int64_t left) {
  const int columns = static_cast<int>(min_of<int64_t>(kColumnsPerJob, task.columns - left));
  Boxes chunks[kColumnsPerJob / Boxes::kCapacity];
  for (int i = 0; i < columns; ++i) {
    Boxes& chunk = chunks[i / Boxes::kCapacity];
    if (i % Boxes::kCapacity == 0) chunk = Boxes::vacant();
    chunk.set(i % Boxes::kCapacity, rotated_at(task.second, image * task.columns + left + i));
  }

  const int64_t first_row = image * task.rows + top;
  for (int64_t row = first_row; row < first_row + min_of<int64_t>(kRowsPerJob, task.rows - top);
       ++row) {
    const Boxes box = Boxes::repeating(rotated_at(task.first, row));
    alignas(kCacheLine) double overlaps[kColumnsPerJob];
    for (int i = 0; i < columns; i += Boxes::kCapacity) {
      store(overlaps + i, box.iou_with(chunks[i / Boxes::kCapacity]));
    }
    with_type(ComputeTypes{}, task.output.dtype, [&]<class Coord>(Coord) {
      std::copy_n(overlaps, columns, task.output.as<Coord>() + row * task.columns + left);
    });
  }
}

}  // namespace

template <>
void RotatedIou::run<kTarget>(Context&) const {
  const int64_t across = ceil_div(columns, kColumnsPerJob), down = ceil_div(rows, kRowsPerJob);
  const double cycles =
      10.0 * min_of<int64_t>(rows + 8, kRowsPerJob) * min_of<int64_t>(columns + 8, kColumnsPerJob);
  parallel_for(batch * down * across, cycles, [&](int64_t job, Stateless) {
    fill_tile(*this, job / across / down, job / across % down * kRowsPerJob,
              job % across * kColumnsPerJob);
  });
}

}  // namespace detops
