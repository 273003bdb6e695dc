// From a thread's number to its elements, and loads of several elements at once.
#pragma once

#include <bit>

#include "core/maps.h"
#include "cuda/launch.cuh"

namespace detops::cuda {

// Adjacent elements that one instruction moves. By default, as many as it can.
template <class T, int kCount = 16 / sizeof(T)>
struct alignas(kCount * sizeof(T)) Vector {
  static constexpr int kSize = kCount;

  T value[kCount];
};

// Whether each pixel's channels can be moved `count` at a time.
inline bool has_vectors_of(int count, const Maps& maps) {
  const int64_t steps = maps.channels | maps.image_stride | maps.row_stride | maps.pixel_stride;
  return maps.channel_stride == 1 && steps % count == 0 &&
         reinterpret_cast<uintptr_t>(maps.data) % (count * maps.dtype.bytes) == 0;
}

// Divides numbers that are not negative. A GPU has no instruction for that, so the 32-bit version
// multiplies by a reciprocal from the host (Granlund and Montgomery, 1994).
template <class Index>
class Divisor {
 public:
  Divisor() = default;

  // An axis of size 0 has no element to number, so any divisor serves.
  explicit Divisor(int64_t divisor) {
    divisor = max_of<int64_t>(divisor, 1);
    divisor_ = static_cast<Index>(divisor);
    if constexpr (sizeof(Index) == 4) {
      shift_ = std::bit_width(static_cast<uint32_t>(divisor - 1));
      multiplier_ = static_cast<uint32_t>((((int64_t{1} << shift_) - divisor) << 32) / divisor + 1);
    }
  }

  __device__ Index divide(Index number) const {
    if constexpr (sizeof(Index) == 4) {
      return static_cast<Index>((__umulhi(number, multiplier_) + number) >> shift_);
    } else {
      return quotient(number, divisor_);
    }
  }

  // Like unravel in core/scalar.h.
  __device__ Index unravel(Index& index) const {
    const Index rest = divide(index), coordinate = index - rest * divisor_;
    index = rest;
    return coordinate;
  }

 private:
  Index divisor_ = 1;
  uint32_t multiplier_ = 0;
  int shift_ = 0;
};

template <class Index>
struct Element {
  Index image, channel, y, x;
};

// Numbers the elements of [N, C, H, W] in the order of memory, so that a warp's are adjacent.
template <class Index>
class ElementOrder {
 public:
  ElementOrder(int64_t channels, int64_t height, int64_t width, bool channels_innermost)
      : inner_(channels_innermost ? channels : 1),
        width_(width),
        height_(height),
        outer_(channels_innermost ? 1 : channels) {}

  __device__ Element<Index> at(Index index) const {
    const Index inner = inner_.unravel(index), x = width_.unravel(index);
    const Index y = height_.unravel(index), outer = outer_.unravel(index);
    return {index, inner + outer, y, x};
  }

 private:
  Divisor<Index> inner_, width_, height_, outer_;
};

// Gives each thread one pixel of a few channels, which share its geometry. They are `step` apart,
// so that a warp's elements are adjacent in either layout.
struct ChannelGroups {
  int64_t step, threads;
  ElementOrder<int64_t> order;

  ChannelGroups(const Maps& maps, int channels_per_thread)
      : step(ceil_div(maps.channels, channels_per_thread)),
        threads(maps.batch * step * maps.area()),
        order(step, maps.height, maps.width, maps.channels_innermost()) {}
};

}  // namespace detops::cuda
