// Counts what ran, for explain() and for the summary of `detops run`.
#pragma once

#include <string_view>

namespace detops {

// Counts one call of `subject`. With a `reason`, the call is counted as having gone to the stock
// code for that reason. Nothing is counted unless detops is installed.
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
