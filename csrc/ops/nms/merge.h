// Joins each group of a suppression into one box.
#pragma once

#include "core/box.h"
#include "core/target.h"

namespace detops {

struct MergeGroups {
  Array boxes, scores;    // [count, 4] corners, and [count]
  const int64_t* owners;  // [count]
  const int64_t* kept;    // [groups]
  int64_t count, groups;
  bool weighted;  // the mean, and otherwise the hull
  Array merged;   // [groups, 4], of the boxes' dtype

  DETOPS_INLINE Box<double> box(int64_t i) const {
    const auto corner = [&](int k) { return load_real<double>(boxes, 4 * i + k); };
    return {corner(0), corner(1), corner(2), corner(3)};
  }

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// Some members of a group, as offsets from its kept box. So a box that is alone stays as it is.
struct GroupSummary {
  Box<double> corners;  // the hull, or the weighted sum of the offsets
  double weight;

  static DETOPS_INLINE GroupSummary empty(const MergeGroups& task, int64_t owner) {
    return {task.weighted ? Box<double>{} : task.box(owner), 0};
  }

  static DETOPS_INLINE GroupSummary of(const MergeGroups& task, int64_t member) {
    const Box<double> box = task.box(member), kept = task.box(task.owners[member]);
    if (!task.weighted) return {box, 0};
    const double weight = max_of(0.0, load_real<double>(task.scores, member));
    return {{weight * (box.x1 - kept.x1), weight * (box.y1 - kept.y1), weight * (box.x2 - kept.x2),
             weight * (box.y2 - kept.y2)},
            weight};
  }

  DETOPS_INLINE GroupSummary joined(const MergeGroups& task, const GroupSummary& other) const {
    const Box<double>&a = corners, &b = other.corners;
    if (task.weighted) {
      return {{a.x1 + b.x1, a.y1 + b.y1, a.x2 + b.x2, a.y2 + b.y2}, weight + other.weight};
    }
    return {a.hull(b), 0};
  }

  // A group whose mean is undefined gives its kept box.
  DETOPS_INLINE void write(const MergeGroups& task, int64_t group) const {
    Box<double> box = corners;
    if (task.weighted) {
      const Box<double> kept = task.box(task.kept[group]);
      box = {kept.x1 + box.x1 / weight, kept.y1 + box.y1 / weight, kept.x2 + box.x2 / weight,
             kept.y2 + box.y2 / weight};
      if (!box.finite()) box = kept;
    }
    DETOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      store_real(task.merged, 4 * group + axis, box.low(axis));
      store_real(task.merged, 4 * group + 2 + axis, box.high(axis));
    }
  }
};

}  // namespace detops
