// Sorts the boxes by owner, and gives each group a warp, so that sums have a fixed order.
#include "core/span.h"
#include "cuda/reduce.cuh"
#include "ops/nms/merge.h"

namespace detops {
namespace {

using namespace cuda;

struct CopyOwners {
  const int64_t* owners;
  int* keys;

  __device__ void operator()(int64_t i) const { keys[i] = static_cast<int>(owners[i]); }
};

__global__ void __launch_bounds__(kThreads)
    merge_kernel(const __grid_constant__ MergeGroups task, const int64_t* order) {
  const int64_t group = int64_t{blockIdx.x} * kWarps + warp();
  if (group >= task.groups) return;
  const int64_t owner = task.kept[group];
  const int count = static_cast<int>(task.count);
  const int first = first_where({0, count}, [&](int i) { return task.owners[order[i]] >= owner; });
  const auto join = [&](const GroupSummary& a, const GroupSummary& b) { return a.joined(task, b); };
  GroupSummary summary = GroupSummary::empty(task, owner);
  for (int i = first + lane(); i < count && task.owners[order[i]] == owner; i += kWarp) {
    summary = join(summary, GroupSummary::of(task, order[i]));
  }
  summary = warp_reduce(summary, join);
  if (lane() == 0) summary.write(task, group);
}

}  // namespace

template <>
void MergeGroups::run<Target::kCuda>(Context& context) const {
  int* keys = context.scratch<int>(count);
  for_each(count, context, CopyOwners{owners, keys});
  const int64_t* order = context.argsort_rows({keys, kDType<int>}, 1, count);
  launch(merge_kernel, ceil_div(groups, kWarps), kThreads, context, *this, order);
}

}  // namespace detops
