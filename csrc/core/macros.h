// What compilers spell differently.
#pragma once

#ifdef __CUDACC__
#define DETOPS_INLINE __host__ __device__ __forceinline__
#elif defined(__SANITIZE_ADDRESS__)
#define DETOPS_INLINE inline  // instrumented copies take many minutes to compile
#else
#define DETOPS_INLINE inline __attribute__((always_inline))
#endif

// For a large body with several callers, where copies would only slow the build.
#define DETOPS_OUTLINE __attribute__((noinline))

// For a function with a hot loop. In a file with many kernels, GCC otherwise exhausts its inlining
// budget and leaves the loop's lambdas as calls.
#ifdef __SANITIZE_ADDRESS__
#define DETOPS_FLATTEN
#else
#define DETOPS_FLATTEN __attribute__((noinline, flatten))
#endif

// For what the binding takes from the kernel library. Everything else is hidden.
#define DETOPS_EXPORT __attribute__((visibility("default")))

#if defined(__CUDA_ARCH__) || defined(__clang__)
#define DETOPS_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__) || defined(__SANITIZE_ADDRESS__)
#define DETOPS_UNROLL
#else
#define DETOPS_UNROLL _Pragma("GCC unroll 16")
#endif

#if defined(__CUDA_ARCH__) || defined(__clang__)
#define DETOPS_ROLLED _Pragma("unroll 1")
#elif defined(__CUDACC__) || defined(__SANITIZE_ADDRESS__)
#define DETOPS_ROLLED
#else
#define DETOPS_ROLLED _Pragma("GCC unroll 1")
#endif

// nvcc unrolls most loops unasked. For geometry, that only costs build time and registers.
#ifdef __CUDA_ARCH__
#define DETOPS_ROLLED_ON_GPU _Pragma("unroll 1")
#else
#define DETOPS_ROLLED_ON_GPU
#endif
