// The instruction set of this translation unit. The build names it in DETOPS_ISA, and its header in
// DETOPS_ISA_HEADER. No other code asks which one it is.
//
// Note [Vector vocabulary]
// Each header in cpu/isa defines kTarget, and these names in the namespace `native`. Addition and
// the like need none, since a Register is one of the compiler's own vector types.
//
//   kVectorBytes, Register<T>    one register of T
//   kRegisters                   how many of them there are
//   kHasFma, multiply_add        a * b + c, fused wherever the instruction set can
//   compare<Predicate>, select   a mask of lanes, and the choice by one
//   lane_bits                    a mask as an integer, with lane i in bit i
//   nonzero_bytes                a bit for each of 64 bytes in memory
//   min, max                     a < b ? a : b, and a > b ? a : b, so NaN gives b
//   beats, max_or_nan            the order of core/maximum.h
//   to_float, to_half            one float16 value
//   widen                        a register of float32, from a narrower type in memory
//   narrow<T>                    two registers of float32, as one of a 16-bit type
//   store_first                  stores fewer lanes than a register has
//   stream, finish_streaming     a store past the caches, and the fence that must follow it
//   LaneMask(span)               load reads only the lanes in the span; keep replaces the others
//   LaneShift(count)             the lanes from `count` on, of two registers side by side
//   kMaxShiftedLoads             how many unaligned loads are cheaper than a LaneShift
//   even_lanes                   every second lane of two registers side by side
//   kTileSize, transpose_tile    transposes a square, converting to or from float32
//   load_row, store_row          kTileSize values, with the same conversions
//
// Note [One namespace per instruction set]
// The linker keeps one copy of each inline function. If that were the AVX copy, an older CPU would
// crash in code that never asked for AVX. So everything under cpu/ lives in a namespace named after
// its instruction set, and kernels keep their helpers in it too. The baseline objects are linked
// first, so the linker keeps their copies of functions from core/ and the standard library.
#pragma once

#include DETOPS_ISA_HEADER

namespace detops {
inline namespace DETOPS_ISA {

inline constexpr int kCacheLine = 64;

}  // namespace DETOPS_ISA
}  // namespace detops
