// Greedy NMS on the device, without a synchronisation. It picks a schedule by the shapes alone.
#include "ops/nms/cuda_greedy.cuh"

namespace detops {
namespace {

using namespace cuda;

// A block tests every candidate against every kept box, so it wins only where those are few, where
// it can skip most of the sort, or where rows alone fill the GPU.
bool prefers_resident(const Suppress& task) {
  const Candidates& candidates = task.candidates;
  if (task.metric != Metric::kPlainIou || task.owners != nullptr) return false;
  if (candidates.count <= 512) return true;
  const bool keeps_few = candidates.filtered || task.limit <= 1024;
  if (keeps_few && candidates.count / 32 >= task.limit) return true;
  return candidates.rows >= 32 && (candidates.filtered || task.limit <= 1 << 15);
}

struct WriteSelection {
  ListSelections task;

  __device__ void operator()(int64_t row) const {
    const int64_t position = unravel(row, task.kept_stride);
    if (task.start(row) + position < task.ends[row]) task.write(row, row / task.classes, position);
  }
};

}  // namespace

template <>
void ListSelections::run<Target::kCuda>(Context& context) const {
  for_each(rows * kept_stride, context, WriteSelection{*this});
}

template <>
void Suppress::run<Target::kCuda>(Context& context) const {
  if (prefers_resident(*this)) return suppress_resident(*this, context);
  suppress_wide(*this, context);
}

}  // namespace detops
