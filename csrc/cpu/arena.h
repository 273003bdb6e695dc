#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/scalar.h"
#include "cpu/buffer.h"

namespace detops {
inline namespace DETOPS_ISA {

// Holds many short lists in a few allocations.
class Arena {
 public:
  template <class T>
  std::span<const T> keep(const std::vector<T>& list) {
    const size_t bytes = round_up(list.size() * sizeof(T), alignof(double));
    if (bytes > room_.size()) {
      const size_t size = max_of(bytes, kMinBlock);
      room_ = {blocks_.emplace_back(size).data(), size};
    }
    T* kept = reinterpret_cast<T*>(room_.data());
    room_ = room_.subspan(bytes);
    return {kept, std::uninitialized_copy(list.begin(), list.end(), kept)};
  }

 private:
  static constexpr size_t kMinBlock = 8 << 10;

  std::vector<Buffer<std::byte>> blocks_;
  std::span<std::byte> room_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
