// What NEON and the baseline share: 128-bit registers, with no masked load and no streaming store.
#pragma once

#include "core/bits.h"
#include "cpu/isa/vector_masks.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace native {

inline constexpr int kVectorBytes = 16, kTileSize = 4;
inline constexpr int kMaxShiftedLoads = 12;  // a LaneShift reaches no further than four lanes

template <class T>
using Register = Vector<T, kVectorBytes>;

// This works on 32-bit words for every type. With 64-bit lanes, GCC 12 folds nested selects into an
// operation that SSE2 lacks, and crashes.
template <class Mask, class R>
DETOPS_INLINE R select(Mask mask, R a, R b) {
  using Words = Register<int32_t>;
  return R((Words(mask) & Words(a)) | (~Words(mask) & Words(b)));
}

// Gathering the bits is slow here, and most of a mask is all clear or all set.
DETOPS_INLINE uint64_t nonzero_bytes(const uint8_t* from) {
  const auto part = [&](int i) { return load_bits<Register<uint8_t>>(from + 16 * i) != 0; };
  const auto some = Register<uint64_t>(part(0) | part(1) | part(2) | part(3));
  if ((some[0] | some[1]) == 0) return 0;
  const auto all = Register<uint64_t>(part(0) & part(1) & part(2) & part(3));
  if (~(all[0] & all[1]) == 0) return ~uint64_t{0};
  uint64_t bits = 0;
  for (int i = 0; i < 64; i += 8) {
    bits |= uint64_t{nonzero_bytes_of(load_bits<uint64_t>(from + i))} << i;
  }
  return bits;
}

// NEON's own minimum and maximum treat NaN in other ways.
template <class R>
DETOPS_INLINE R min(R a, R b) {
  return a < b ? a : b;
}

template <class R>
DETOPS_INLINE R max(R a, R b) {
  return a > b ? a : b;
}

template <class R>
DETOPS_INLINE void stream(void* to, R values) {
  store_bits(to, values);
}

DETOPS_INLINE void finish_streaming() {}

class LaneMask {
 public:
  LaneMask() = default;
  explicit LaneMask(Span lanes) : lanes_(lanes) {
    const auto lane = lane_numbers<int32_t, kVectorBytes>();
    mask_ = (lane >= lanes.begin) & (lane < lanes.end);
  }

  DETOPS_INLINE Register<float> load(const float* from) const {
    if (lanes_.size() == 4) [[likely]] {
      return load_bits<Register<float>>(from);
    }
    const auto lane = [&](int i) { return lanes_.contains(i) ? from[i] : 0; };
    return Register<float>{lane(0), lane(1), lane(2), lane(3)};
  }

  DETOPS_INLINE Register<float> keep(Register<float> values, Register<float> otherwise) const {
    return select(mask_, values, otherwise);
  }

 private:
  Register<int32_t> mask_;
  Span lanes_;
};

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
