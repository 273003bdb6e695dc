// A stable sort of (key, index) pairs by signed integer key, in linear time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/scalar.h"
#include "cpu/isa.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Key>
struct Keyed {
  Key key;
  int32_t index;
};

template <class Key>
void insertion_sort(Keyed<Key>* items, int count) {
  for (int i = 1; i < count; ++i) {
    const Keyed<Key> item = items[i];
    int position = i;
    for (; position > 0 && item.key < items[position - 1].key; --position)
      items[position] = items[position - 1];
    items[position] = item;
  }
}

// Returns whichever of `items` and `spare` ends up holding the result.
template <class Key>
Keyed<Key>* radix_sort(Keyed<Key>* items, Keyed<Key>* spare, int count) {
  using Bits = std::make_unsigned_t<Key>;
  constexpr int kFewItems = 24, kWidestDigit = 11;
  if (count <= kFewItems) {
    insertion_sort(items, count);
    return items;
  }

  // Only the bits in which keys differ need a pass: one, for class labels.
  Key low = items[0].key, high = low;
  for (int i = 1; i < count; ++i) {
    low = min_of(low, items[i].key);
    high = max_of(high, items[i].key);
  }
  const auto above_low = [low](Key key) { return static_cast<Bits>(key) - static_cast<Bits>(low); };
  const int bits = std::bit_width(above_low(high));
  if (bits == 0) return items;

  // A pass costs its items plus its buckets, so there are about as many of one as of the other.
  const int widest = min_of<int>(std::bit_width(static_cast<unsigned>(count)), kWidestDigit);
  const int digit_bits = ceil_div(bits, ceil_div(bits, widest));
  const int buckets = 1 << digit_bits;
  int starts[1 << kWidestDigit];
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [&](Key key) { return (above_low(key) >> shift) & (buckets - 1); };
    std::fill_n(starts, buckets, 0);
    for (int i = 0; i < count; ++i) ++starts[digit(items[i].key)];
    for (int bucket = 0, start = 0; bucket < buckets; ++bucket) {
      start += std::exchange(starts[bucket], start);
    }
    for (int i = 0; i < count; ++i) spare[starts[digit(items[i].key)]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

}  // namespace DETOPS_ISA
}  // namespace detops
