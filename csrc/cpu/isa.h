// The instruction set of this translation unit.
//
// Note [One namespace per instruction set]
// The linker keeps one copy of each inline function. If that were the AVX copy, an older CPU would
// crash in code that never asked for AVX. So everything under cpu/ lives in a namespace named after
// its instruction set, kernels keep their helpers in it too, and the baseline objects are linked
// first, which settles the functions of core/ and the standard library.
#pragma once

#include "core/target.h"

#if defined(CPU_CAPABILITY_AVX512)
#define DETOPS_ISA avx512
#define DETOPS_TARGET kAvx512
#elif defined(CPU_CAPABILITY_AVX2)
#define DETOPS_ISA avx2
#define DETOPS_TARGET kAvx2
#else
#define DETOPS_ISA baseline
#define DETOPS_TARGET kBaseline
#endif

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr Target kTarget = Target::DETOPS_TARGET;
inline constexpr int kCacheLine = 64;

}  // namespace DETOPS_ISA
}  // namespace detops
