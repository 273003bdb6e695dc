// The IoU of every pair of two sets of boxes, upright or rotated.
#pragma once

#include "core/rotated_box.h"
#include "core/target.h"

namespace detops {

// All three arrays have one dtype.
struct PairwiseIou {
  Array first, second;  // [batch, rows, 4] and [batch, columns, 4]
  int64_t batch, rows, columns;
  Array output;  // [batch, rows, columns]

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

// The same for float64 boxes [batch, ..., 5] and an output of either real dtype.
struct RotatedIou : PairwiseIou {
  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
