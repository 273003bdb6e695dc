// From a row of bytes to a bit for each.
#pragma once

#include <cstring>

#include "core/bits.h"
#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

// Bits past the last pixel are clear. Returns whether any is set.
DETOPS_INLINE bool pack_row(const uint8_t* pixels, int count, uint64_t* __restrict words) {
  const int whole = count / kWordBits, rest = count % kWordBits;
  uint64_t any = 0;
  for (int i = 0; i < whole; ++i) {
    // Rows mostly follow each other, and the hardware does not fetch ahead across a page.
    __builtin_prefetch(pixels + i * kWordBits + 4096);
    any |= words[i] = native::nonzero_bytes(pixels + i * kWordBits);
  }
  if (rest == 0) return any != 0;
  if (whole > 0) {
    words[whole] = native::nonzero_bytes(pixels + count - kWordBits) >> (kWordBits - rest);
  } else {
    uint8_t padded[kWordBits] = {};
    std::memcpy(padded, pixels, rest);
    words[0] = native::nonzero_bytes(padded);
  }
  return (any | words[whole]) != 0;
}

}  // namespace DETOPS_ISA
}  // namespace detops
