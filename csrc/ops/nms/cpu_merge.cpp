#include "cpu/buffer.h"
#include "ops/nms/merge.h"

namespace detops {

// One pass on one thread, which is short beside the suppression before it.
template <>
void MergeGroups::run<kTarget>(Context&) const {
  const Buffer<int> group_of(count);  // by kept box
  const Buffer<GroupSummary> summaries(groups);
  for (int group = 0; group < groups; ++group) {
    group_of[kept[group]] = group;
    summaries[group] = GroupSummary::empty(*this, kept[group]);
  }
  for (int64_t member = 0; member < count; ++member) {
    GroupSummary& summary = summaries[group_of[owners[member]]];
    summary = summary.joined(*this, GroupSummary::of(*this, member));
  }
  for (int group = 0; group < groups; ++group) summaries[group].write(*this, group);
}

}  // namespace detops
