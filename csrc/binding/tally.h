// Counts what ran, for explain() and for the summary of `detops run`.
#pragma once

#include <string_view>

namespace detops {

// Adds one to the count of `subject`, or with a `reason`, of its calls that ran as stock for that
// reason. It does nothing unless detops is installed.
void tally(std::string_view subject, std::string_view reason = {});

// While one lives, the calls of this thread are not counted.
class MutedTally {
 public:
  MutedTally();
  ~MutedTally();

 private:
  bool was_muted_;
};

}  // namespace detops
