// The maximum of shifted copies of an array, which serves a pass along any axis in any layout.
#pragma once

#include <array>

#include "cpu/buffer.h"
#include "cpu/order.h"

namespace detops {
inline namespace DETOPS_ISA {

// `count` runs of `length` elements, each a pitch after the last.
struct Runs {
  int64_t count, length, from_pitch, to_pitch;
};

template <class Acc>
class SlidingMax {
 public:
  // Without NaN, a maximum is one instruction instead of three.
  bool meets_nan = true;

  // to[i] = the largest of from[i + k * step] for k in [0, kernel).
  // A wide kernel is built from maxima of 4, 16, ... so its cost grows with the logarithm.
  void apply(const Acc* from, int64_t step, int64_t kernel, Runs runs, Acc* to) {
    int64_t covered = 1;
    for (int pass = 0; ceil_div(kernel, covered) > kMaxTaps; ++pass, covered *= kGrowth) {
      const int64_t length =
          (runs.count - 1) * runs.from_pitch + runs.length + (kernel - covered * kGrowth) * step;
      Acc* partial = partials_[pass % 2].reserve(length);
      combine<kGrowth>(from, step, covered, covered * kGrowth, {1, length, 0, 0}, partial);
      from = partial;
    }
    with_constant<kMaxTaps>(static_cast<int>(ceil_div(kernel, covered)), [&](auto taps) {
      combine<taps()>(from, step, covered, kernel, runs, to);
    });
  }

 private:
  static constexpr int kMaxTaps = 5, kGrowth = 4;

  // Each element of `from` already covers `covered` taps, and each of `to` will cover `kernel`.
  template <int kTaps>
  void combine(const Acc* from, int64_t step, int64_t covered, int64_t kernel, Runs runs,
               Acc* to) const {
    if constexpr (std::is_floating_point_v<Acc>) {
      if (!meets_nan) {
        return combine<kTaps>(from, step, covered, kernel, runs, to,
                              [](auto a, auto b) { return max_of(a, b); });
      }
    }
    combine<kTaps>(from, step, covered, kernel, runs, to,
                   []<class Pack>(Pack a, Pack b) { return Order<Pack>::max(a, b); });
  }

  template <int kTaps, class Max>
  static void combine(const Acc* from, int64_t step, int64_t covered, int64_t kernel,
                      const Runs runs, Acc* to, Max max) {
    std::array<int64_t, kTaps> shifts;
    for (int k = 0; k < kTaps; ++k) shifts[k] = min_of(k * covered, kernel - covered) * step;
    const auto write = [&]<class Pack>(Pack, int64_t i) {
      Pack best = load<Pack>(from + i);
      DETOPS_UNROLL
      for (int k = 1; k < kTaps; ++k) best = max(best, load<Pack>(from + i + shifts[k]));
      store(to + i, best);
    };
    const int64_t last = runs.length - kLanes<Vec<Acc>>;
    for (int64_t run = 0; run < runs.count; ++run, from += runs.from_pitch, to += runs.to_pitch) {
      if (last < 0) {
        for (int64_t i = 0; i < runs.length; ++i) write(Acc(), i);
      } else {
        for (int64_t i = 0; i < last; i += kLanes<Vec<Acc>>) write(Vec<Acc>(), i);
        write(Vec<Acc>(), last);
      }
    }
  }

  Buffer<Acc> partials_[2];
};

}  // namespace DETOPS_ISA
}  // namespace detops
