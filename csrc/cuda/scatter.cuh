// Sums of terms that any thread may send to any element.
//
// Note [Reproducible scatter]
// Floating-point atomics round in whatever order the threads arrive. Integer ones do not round, so
// the deterministic route sums in fixed point. It visits the terms twice: once to find the largest
// exponent that each element receives, and once to add them, scaled to that exponent. A float32 sum
// is one 64-bit integer, or *limb*, and a float64 sum is two. A term gets 62 bits of each limb,
// less the bits reserved for carries from max_terms additions. Infinities and NaN are added as they
// are, since their sum is the same in any order.
#pragma once

#include <bit>

#include "cuda/launch.cuh"

namespace detops::cuda {

template <class Acc>
struct AddAtomically {
  Acc* sums;

  __device__ void operator()(int64_t element, Acc term) const { atomicAdd(sums + element, term); }
};

template <class Acc>
struct FixedPointSums {
  static constexpr int kLimbs = sizeof(Acc) / 4;
  static constexpr int kBias = 1 << 11;  // keeps exponents positive, so that 0 means no term

  Acc* sums;
  int* exponents;
  unsigned long long* limbs;  // [elements, kLimbs], in two's complement
  int limb_bits;

  // The power of two that takes an element's largest term to just under 2^limb_bits.
  __device__ int scale_of(int64_t element) const {
    return limb_bits - 1 - (exponents[element] - kBias);
  }
};

template <class Acc>
struct RaiseExponent : FixedPointSums<Acc> {
  __device__ void operator()(int64_t element, Acc term) const {
    if (term == 0 || !all_finite(term)) return;
    const int exponent = std::ilogb(term) + this->kBias;
    // Exponents only rise, so a stale one costs at most a needless atomic.
    if (exponent > this->exponents[element]) atomicMax(this->exponents + element, exponent);
  }
};

template <class Acc>
struct AddInFixedPoint : FixedPointSums<Acc> {
  __device__ void operator()(int64_t element, Acc term) const {
    if (term == 0) return;
    if (!all_finite(term)) return AddAtomically<Acc>{this->sums}(element, term);
    Acc rest = std::ldexp(term, this->scale_of(element));
    DETOPS_UNROLL
    for (int limb = 0; limb < this->kLimbs; ++limb) {
      const Acc whole = std::rint(rest);
      atomicAdd(this->limbs + element * this->kLimbs + limb,
                static_cast<unsigned long long>(static_cast<int64_t>(whole)));
      rest = std::ldexp(rest - whole, this->limb_bits);
    }
  }
};

template <class Acc>
struct RoundSums : FixedPointSums<Acc> {
  __device__ void operator()(int64_t element) const {
    if (this->exponents[element] == 0) return;
    Acc sum = 0;
    DETOPS_UNROLL
    for (int limb = this->kLimbs - 1; limb >= 0; --limb) {
      const auto whole = static_cast<int64_t>(this->limbs[element * this->kLimbs + limb]);
      sum = static_cast<Acc>(whole) + std::ldexp(sum, -this->limb_bits);
    }
    this->sums[element] += std::ldexp(sum, -this->scale_of(element));
  }
};

template <class Source, class Add>
struct SendTerms {
  Source source;
  Add add;

  __device__ void operator()(int64_t thread) const { source(thread, add); }
};

template <class Acc>
struct Scatter {
  Acc* sums;  // that the terms are added to
  int64_t elements;
  int64_t max_terms;  // that any one element can get
  bool deterministic;

  // Thread i calls source(i, add), which calls add(element, term) for each of its terms. The
  // deterministic route calls `source` twice, and needs the same terms both times.
  template <class Source>
  void add(int64_t threads, const Source& source, Context& context) const {
    const auto send = [&]<class Add>(const Add& add) {
      for_each<kMinBlocks<Acc>>(threads, context, SendTerms<Source, Add>{source, add});
    };
    if (!deterministic) return send(AddAtomically<Acc>{sums});

    const int64_t limbs = elements * FixedPointSums<Acc>::kLimbs;
    const int64_t words = limbs + ceil_div(elements, 2);
    auto* scratch = context.scratch<unsigned long long>(words);
    fill_bytes(scratch, words, 0, context);
    const FixedPointSums<Acc> fixed{
        .sums = sums,
        .exponents = reinterpret_cast<int*>(scratch + limbs),
        .limbs = scratch,
        .limb_bits = 62 - static_cast<int>(std::bit_width(static_cast<uint64_t>(max_terms)))};
    send(RaiseExponent<Acc>{fixed});
    send(AddInFixedPoint<Acc>{fixed});
    for_each(elements, context, RoundSums<Acc>{fixed});
  }
};

}  // namespace detops::cuda
