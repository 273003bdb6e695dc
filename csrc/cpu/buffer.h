// Scratch memory for CPU kernels.
#pragma once

#include <algorithm>

#include "core/host.h"
#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

// Limits per thread: for a copy of a map's pixels, and for a copy of one box's bins. Work that
// would need more is cut up, or done in place.
inline constexpr int64_t kMaxPixelBytes = 48 << 20, kMaxBinBytes = 12 << 20;

// Uninitialised storage for trivial types.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count) { reserve(count); }

  // Growing discards the contents.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      memory_.reset();
      memory_ = host.allocate(count * static_cast<int64_t>(sizeof(T)));
      capacity_ = count;
    }
    return data();
  }

  // Keeps the contents.
  T* grow(int64_t count) {
    if (count > capacity_) {
      Buffer larger(2 * count);
      std::copy_n(data(), capacity_, larger.data());
      *this = std::move(larger);
    }
    return data();
  }

  T* data() const { return static_cast<T*>(memory_.get()); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  HostMemory memory_{nullptr, nullptr};
  int64_t capacity_ = 0;
};

}  // namespace DETOPS_ISA
}  // namespace detops
