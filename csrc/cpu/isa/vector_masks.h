// For instruction sets without mask registers, where a mask is a vector of 0 and -1.
#pragma once

#include "cpu/isa/vector_types.h"

namespace detops {
inline namespace DETOPS_ISA {
namespace native {

template <Predicate kPredicate, class R>
DETOPS_INLINE auto compare(R a, R b) {
  if constexpr (kPredicate == Predicate::kLess) return a < b;
  if constexpr (kPredicate == Predicate::kLessOrEqual) return a <= b;
  if constexpr (kPredicate == Predicate::kEqual) return a == b;
  if constexpr (kPredicate == Predicate::kNotEqual) return a != b;
}

template <class R>
DETOPS_INLINE auto beats(R value, R best) {
  return (best == best) & ~(value <= best);
}

template <class T, class R>
DETOPS_INLINE void store_first(T* to, R values, int64_t count) {
  std::memcpy(to, &values, count * sizeof(T));
}

}  // namespace native
}  // namespace DETOPS_ISA
}  // namespace detops
