// Each box's highest score and its class. NaN wins, and so does the first of equals.
#pragma once

#include "core/target.h"

namespace detops {

struct BestClass {
  Array scores;   // float32 or float64: [batch, count, classes], or [batch, classes, count]
  bool by_class;  // whether it is the second, as YOLO heads give it
  int64_t batch, count;
  int classes;      // from 1 to 2^24, which a float32 counts exactly
  Array best;       // [batch, count], of the same dtype
  int64_t* labels;  // [batch, count]

  template <Target>
  DETOPS_EXPORT void run(Context&) const;
};

}  // namespace detops
