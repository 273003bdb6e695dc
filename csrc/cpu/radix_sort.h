// A stable sort of (key, index) pairs by signed integer key, in linear time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <span>
#include <type_traits>
#include <utility>

#include "core/scalar.h"
#include "cpu/buffer.h"

namespace detops {
inline namespace DETOPS_ISA {

template <class Key, class Index = int32_t>
struct Keyed {
  Key key;
  Index index;
};

template <class Item>
void insertion_sort(Item* items, int count) {
  for (int i = 1; i < count; ++i) {
    const Item item = items[i];
    int position = i;
    for (; position > 0 && item.key < items[position - 1].key; --position)
      items[position] = items[position - 1];
    items[position] = item;
  }
}

// Returns whichever of `items` and `spare` ends up holding the result.
template <class Key, class Index>
Keyed<Key, Index>* radix_sort(Keyed<Key, Index>* items, Keyed<Key, Index>* spare,
                              std::type_identity_t<Index> count) {
  using Bits = std::make_unsigned_t<Key>;
  constexpr int kFewItems = 24, kWidestDigit = 11;
  if (count <= kFewItems) {
    insertion_sort(items, static_cast<int>(count));
    return items;
  }

  // Only the bits in which keys differ need sorting, so class labels usually take a single pass.
  Key low = items[0].key, high = low;
  for (Index i = 1; i < count; ++i) {
    low = min_of(low, items[i].key);
    high = max_of(high, items[i].key);
  }
  const auto above_low = [low](Key key) { return static_cast<Bits>(key) - static_cast<Bits>(low); };
  const int bits = std::bit_width(above_low(high));
  if (bits == 0) return items;

  // The cost of a pass is its items plus its buckets, so the digit is sized to give about as many
  // buckets as items.
  const int widest = min_of<int>(std::bit_width(static_cast<uint64_t>(count)), kWidestDigit);
  const int digit_bits = ceil_div(bits, ceil_div(bits, widest));
  const int buckets = 1 << digit_bits;
  Index starts[1 << kWidestDigit];
  for (int shift = 0; shift < bits; shift += digit_bits) {
    const auto digit = [&](Key key) { return (above_low(key) >> shift) & (buckets - 1); };
    std::fill_n(starts, buckets, 0);
    for (Index i = 0; i < count; ++i) ++starts[digit(items[i].key)];
    for (Index bucket = 0, start = 0; bucket < buckets; ++bucket) {
      start += std::exchange(starts[bucket], start);
    }
    for (Index i = 0; i < count; ++i) spare[starts[digit(items[i].key)]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

// Sorts the indices [0, count) by one key after another, so the last key counts most.
template <class Index>
class IndexSorter {
 public:
  using Item = Keyed<int64_t, Index>;

  explicit IndexSorter(Index count) : memory_(2 * int64_t{count}), items_(memory_.data(), count) {
    for (Index i = 0; i < count; ++i) items_[i] = {0, i};
  }

  template <class Test>
  void keep_if(Test test) {
    const auto rest = std::ranges::remove_if(items_, std::not_fn(test), &Item::index);
    items_ = items_.first(items_.size() - rest.size());
  }

  template <class KeyOf>
  void sort_by(KeyOf key_of) {
    for (Item& item : items_) item.key = key_of(item.index);
    Item* spare = memory_.data() + (items_.data() == memory_.data() ? items_.size() : 0);
    items_ = {radix_sort(items_.data(), spare, static_cast<Index>(items_.size())), items_.size()};
  }

  std::span<const Item> items() const { return items_; }

 private:
  Buffer<Item> memory_;
  std::span<Item> items_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
