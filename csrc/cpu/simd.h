// One vocabulary for three widths of arithmetic: a scalar, a Vec, and a Block of channels.
// Kernels are written once against it, and call whichever they are given a Pack.
#pragma once

#include "core/dtype.h"
#include "cpu/vec.h"

namespace detops {
inline namespace DETOPS_ISA {

// Two cache lines of channels: enough independent sums to hide the latency of a multiply-add.
template <class T>
struct Block {
  static constexpr int kVectors = 2 * kCacheLine / sizeof(Vec<T>);

  Vec<T> part[kVectors];

  Block() = default;

  DETOPS_INLINE explicit Block(T value) {
    DETOPS_UNROLL
    for (int i = 0; i < kVectors; ++i) part[i] = Vec<T>(value);
  }

  template <class Make>
  static DETOPS_INLINE Block generate(Make make) {
    Block block;
    DETOPS_UNROLL
    for (int i = 0; i < kVectors; ++i) block.part[i] = make(i);
    return block;
  }

  DETOPS_INLINE Block operator+(const Block& other) const {
    return generate([&](int i) { return part[i] + other.part[i]; });
  }

  DETOPS_INLINE Block operator*(const Block& other) const {
    return generate([&](int i) { return part[i] * other.part[i]; });
  }
};

}  // namespace DETOPS_ISA

template <class T>
struct PackTraits<Vec<T>> {
  using Lane = T;
};

template <class T>
struct PackTraits<Block<T>> {
  using Lane = T;
};

inline namespace DETOPS_ISA {

template <class Pack>
inline constexpr int kLanes = sizeof(Pack) / sizeof(LaneOf<Pack>);

template <class Pack>
concept Scalar = std::is_same_v<Pack, LaneOf<Pack>>;

// Reads kLanes<Pack> values and converts them to the pack's type.
template <class Pack, class T>
DETOPS_INLINE Pack load(const T* from) {
  using Acc = LaneOf<Pack>;
  if constexpr (Scalar<Pack>) {
    return convert<Acc>(*from);
  } else if constexpr (std::is_same_v<Pack, Block<Acc>>) {
    return Pack::generate([&](int i) { return load<Vec<Acc>>(from + i * kLanes<Vec<Acc>>); });
  } else if constexpr (std::is_same_v<T, Acc>) {
    return native::load_bits<typename Pack::Register>(from);
  } else {
    return native::widen(from);
  }
}

template <class Pack>
DETOPS_INLINE void store(LaneOf<Pack>* to, const Pack& values) {
  using Acc = LaneOf<Pack>;
  if constexpr (Scalar<Pack>) {
    *to = values;
  } else if constexpr (std::is_same_v<Pack, Block<Acc>>) {
    DETOPS_UNROLL
    for (int i = 0; i < Pack::kVectors; ++i) store(to + i * kLanes<Vec<Acc>>, values.part[i]);
  } else {
    native::store_bits(to, values.lanes);
  }
}

// Stores as many lanes as there is room for.
template <class T>
DETOPS_INLINE void store_up_to(int64_t room, T* to, Vec<T> values) {
  if (room >= kLanes<Vec<T>>) [[likely]] {
    store(to, values);
  } else {
    native::store_first(to, values.lanes, room);
  }
}

// Starts to fetch a Pack into the outer caches. `from` need not be valid.
template <class Pack>
DETOPS_INLINE void prefetch(const LaneOf<Pack>* from) {
  DETOPS_UNROLL
  for (size_t byte = 0; byte < sizeof(Pack); byte += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(from) + byte, 0, 2);
  }
}

// Starts to fetch all of `object` into the nearest cache.
template <class T>
DETOPS_INLINE void prefetch_object(const T& object) {
  DETOPS_UNROLL
  for (size_t byte = 0; byte < sizeof(T); byte += kCacheLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(&object) + byte);
  }
}

// Rounds to T and stores. With `stream`, the stores bypass the caches: `to` must then start a cache
// line, and finish_streaming must be called before another thread reads the values.
template <class T, class Acc>
DETOPS_INLINE void store_as(T* to, const Block<Acc>& values, bool stream) {
  constexpr int kStep = sizeof(Acc) / sizeof(T);
  const auto write = [&](auto bits) {
    if (stream) {
      native::stream(to, bits);
    } else {
      native::store_bits(to, bits);
    }
  };
  DETOPS_UNROLL
  for (int i = 0; i < Block<Acc>::kVectors; i += kStep, to += kStep * kLanes<Vec<Acc>>) {
    if constexpr (kStep == 1) {
      write(values.part[i].lanes);
    } else {
      write(native::narrow<T>(values.part[i].lanes, values.part[i + 1].lanes));
    }
  }
}

using native::finish_streaming;

// Rounds to T.
template <class T, class Acc>
DETOPS_INLINE void store_rounded(T* to, const Block<Acc>& values) {
  store_as(to, values, false);
}

template <class T, class Acc>
DETOPS_INLINE void store_rounded(T* to, Vec<Acc> values) {
  if constexpr (std::is_same_v<T, Acc>) {
    store(to, values);
  } else {
    const auto twice = native::narrow<T>(values.lanes, values.lanes);
    std::memcpy(to, &twice, sizeof twice / 2);
  }
}

// weight * values + sum. All widths round alike, so a result never depends on the route taken.
template <class Pack>
DETOPS_INLINE Pack multiply_add(LaneOf<Pack> weight, const Pack& values, const Pack& sum) {
  if constexpr (Scalar<Pack>) {
    return native::kHasFma ? std::fma(weight, values, sum) : weight * values + sum;
  } else if constexpr (std::is_same_v<Pack, Block<LaneOf<Pack>>>) {
    return Pack::generate([&](int i) { return multiply_add(weight, values.part[i], sum.part[i]); });
  } else {
    return native::multiply_add(Pack(weight).lanes, values.lanes, sum.lanes);
  }
}

template <class Pack>
DETOPS_INLINE void add_scaled(LaneOf<Pack>* to, LaneOf<Pack> weight, const Pack& values) {
  store(to, multiply_add(weight, values, load<Pack>(to)));
}

// Calls body(Vec<T>, i) over [0, count) in whole vectors, then body(T, i) over the rest.
template <class T, class Body>
DETOPS_INLINE void vectorize(int64_t count, Body body) {
  int64_t i = 0;
  for (; i + kLanes<Vec<T>> <= count; i += kLanes<Vec<T>>) body(Vec<T>(), i);
  for (; i < count; ++i) body(T(), i);
}

// Calls body(Pack, channel) over channels that come in whole vectors.
template <class Acc, class Body>
DETOPS_INLINE void for_each_pack(int64_t channels, Body body) {
  int64_t c = 0;
  for (; c + kLanes<Block<Acc>> <= channels; c += kLanes<Block<Acc>>) body(Block<Acc>(), c);
  for (; c < channels; c += kLanes<Vec<Acc>>) body(Vec<Acc>(), c);
}

// Calls body(std::integral_constant) with `count`, which must lie in [1, kMax].
template <int kMax, class Body>
DETOPS_INLINE void with_constant(int count, Body body) {
  if constexpr (kMax > 1) {
    if (count < kMax) return with_constant<kMax - 1>(count, body);
  }
  body(std::integral_constant<int, kMax>{});
}

// Like with_constant if `count` lies in [1, kMax]. Otherwise it calls body(count) with a plain int.
template <int kMax, class Body>
DETOPS_INLINE void with_small_constant(int count, Body body) {
  if (count < 1 || count > kMax) return body(count);
  with_constant<kMax>(count, body);
}

}  // namespace DETOPS_ISA
}  // namespace detops
