// Words of flags, for the host and the device.
#pragma once

#include <bit>
#include <cstdint>

#include "core/macros.h"

namespace detops {

inline constexpr int kWordBits = 64;

DETOPS_INLINE int count_bits(uint64_t word) {
#ifdef __CUDA_ARCH__
  return __popcll(word);
#else
  return std::popcount(word);
#endif
}

// Bit i is set where byte i is not zero.
DETOPS_INLINE unsigned nonzero_bytes_of(uint64_t bytes) {
  constexpr uint64_t kLow = 0x7f7f7f7f7f7f7f7f;
  const uint64_t flags = (((bytes & kLow) + kLow) | bytes) & ~kLow;
  // The product moves the top bit of each byte to the top byte.
  return static_cast<unsigned>(flags * 0x0002040810204081 >> 56);
}

}  // namespace detops
