// COCO's run-length encoding of a mask.
//
// Note [Run boundaries]
// The pixels are numbered down each column in turn, and runs alternate from clear to set. Kernels
// deal in boundaries: the ascending numbers of the pixels at which the value flips. Two equal ones
// cancel, so each column can be encoded alone, as if it were clear above and below.
//
// In the text, each run from the fourth on is given as its difference from the last but one. A
// number is signed, and takes a character for every five bits from the lowest: 48, plus those bits,
// plus 32 if more follow.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/macros.h"

namespace detops {

// pycocotools cannot read a run longer than this.
inline constexpr int64_t kMaxRlePixels = INT32_MAX;

DETOPS_EXPORT std::string rle_text(std::span<const int32_t> boundaries, int32_t pixels);

// These two append the boundaries of one mask. If it is malformed, they return what is wrong.
DETOPS_EXPORT std::string read_rle(std::string_view text, int32_t pixels,
                                   std::vector<int32_t>& boundaries);
DETOPS_EXPORT std::string read_rle(std::span<const int64_t> runs, int32_t pixels,
                                   std::vector<int32_t>& boundaries);

}  // namespace detops
