// Puts the admitted candidates of a row in the order of their visit, or only the first of them.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "cpu/buffer.h"
#include "cpu/radix_sort.h"
#include "cpu/simd.h"
#include "ops/nms/nms.h"

namespace detops {
inline namespace DETOPS_ISA {

struct Ranking {
  std::span<const int> order;
  bool complete;  // if false, `order` holds only the best candidates
};

class Ranker {
 public:
  // About `wanted` candidates, or all where that would save little.
  DETOPS_OUTLINE Ranking rank(const Candidates& candidates, int64_t row, int64_t wanted) {
    Ranking ranking{};
    with_type(ComputeTypes{}, candidates.scores.dtype, [&]<class Score>(Score) {
      using Item = Keyed<ScoreKey<Score>>;
      const std::span scores(candidates.scores.as<Score>() + row * candidates.count,
                             candidates.count);
      const std::optional<Score> cut = estimate_cut<Score>(candidates, scores, wanted);
      const int count = collect<Score>(candidates, scores, cut, wanted);
      auto* spare = reinterpret_cast<Item*>(spare_.reserve(count * sizeof(Item)));
      const Item* sorted = radix_sort(reinterpret_cast<Item*>(items_.data()), spare, count);
      int* order = order_.reserve(count);
      for (int i = 0; i < count; ++i) order[i] = sorted[i].index;
      ranking = {{order, static_cast<size_t>(count)}, !cut};
    });
    return ranking;
  }

 private:
  // A score that about `wanted` candidates reach, from a sample. A poor guess costs only time.
  template <class Score>
  std::optional<Score> estimate_cut(const Candidates& candidates, std::span<const Score> scores,
                                    int64_t wanted) {
    constexpr int kLeastSaving = 8, kSamplesAbove = 8;
    if (std::ssize(scores) < kLeastSaving * wanted) return {};
    Score best[kSamplesAbove];  // descending
    std::ranges::fill(best, -kInfinity<Score>);
    const uint32_t samples = static_cast<uint32_t>(kSamplesAbove * scores.size() / wanted);
    for (uint32_t i = 0; i < samples; ++i) {
      // Samples at a regular stride might all fall on one class. Steps of the golden ratio do not.
      Score score = scores[uint64_t{i * 0x9e3779b9u} * scores.size() >> 32];
      if (!(score > best[kSamplesAbove - 1])) continue;
      for (Score& place : best) {
        if (score > place) std::swap(score, place);
      }
    }
    const Score cut = best[kSamplesAbove - 1];
    return candidates.admits(cut) ? std::optional(cut) : std::nullopt;
  }

  // Fills items_ with those above the cut, and the first `max_ties` or so that are on it.
  template <class Score>
  int collect(const Candidates& candidates, std::span<const Score> scores, std::optional<Score> cut,
              int64_t max_ties) {
    using Item = Keyed<ScoreKey<Score>>;
    using V = Vec<Score>;
    const int total = candidates.count;
    if (!candidates.filtered && !cut) {
      auto* items = reinterpret_cast<Item*>(items_.reserve(total * sizeof(Item)));
      for (int i = 0; i < total; ++i) items[i] = {score_key(scores[i]), i};
      return total;
    }

    // Few scores pass, so they are looked for 64 at a time.
    Score floor = cut ? std::nextafter(*cut, -kInfinity<Score>)
                      : static_cast<Score>(candidates.score_threshold);
    const bool takes_nan = !candidates.filtered;
    int count = 0;
    for (int start = 0; start < total; start += 64) {
      uint64_t passed = 0, numbers = 0;
      if (start + 64 <= total) {
        DETOPS_UNROLL
        for (int i = 0; i < 64; i += kLanes<V>) {
          const V some = load<V>(&scores[start + i]);
          passed |= uint64_t{true_lanes(some > V(floor))} << i;
          if (takes_nan) numbers |= uint64_t{true_lanes(some == some)} << i;
        }
        if (takes_nan) passed |= ~numbers;
      } else {
        for (int i = 0; start + i < total; ++i) {
          const Score score = scores[start + i];
          passed |= uint64_t{score > floor || (takes_nan && score != score)} << i;
        }
      }
      if (passed == 0) continue;
      auto* items = reinterpret_cast<Item*>(items_.grow((count + int64_t{64}) * sizeof(Item)));
      for (; passed != 0; passed &= passed - 1) {
        const int i = start + std::countr_zero(passed);
        items[count++] = {score_key(scores[i]), i};
        if (scores[i] == cut && --max_ties == 0) floor = *cut;
      }
    }
    return count;
  }

  Buffer<std::byte> items_, spare_;
  Buffer<int> order_;
};

}  // namespace DETOPS_ISA
}  // namespace detops
