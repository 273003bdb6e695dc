# Adds the CPU kernels to detops_kernels, once for each instruction set.

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp csrc/ops/*/cpu*.cpp)

macro(add_cpu_kernels isa target)
  add_library(kernels_${isa} OBJECT ${cpu_sources})
  target_link_libraries(kernels_${isa} PRIVATE detops_settings)
  target_compile_definitions(kernels_${isa} PRIVATE
    DETOPS_ISA=${isa} DETOPS_ISA_HEADER="cpu/isa/${isa}.h")
  # -O3 takes far longer to compile, and of its passes only loop vectorisation matters here.
  target_compile_options(kernels_${isa} PRIVATE
    -O2 "$<$<CXX_COMPILER_ID:GNU>:-ftree-vectorize;-fvect-cost-model=dynamic;-fpeel-loops>" ${ARGN})
  target_precompile_headers(kernels_${isa} PRIVATE
    <algorithm> <atomic> <memory> <span> <vector> csrc/cpu/simd.h)
  target_sources(detops_kernels PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
  list(APPEND targets ${target})
endmacro()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_cpu_kernels(neon kNeon)
else()
  # The baseline must come first. See Note [One namespace per instruction set].
  # Few CPUs need it, so it trades a little speed for a shorter build.
  add_cpu_kernels(baseline kBaseline $<$<CXX_COMPILER_ID:GNU>:-fno-peel-loops>)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Generic tuning splits unaligned 256-bit accesses in two, for CPUs that predate AVX2.
  set(avx2_flags -mavx2 -mfma -mf16c -mtune=haswell)
  add_cpu_kernels(avx2 kAvx2 ${avx2_flags})
  if(DETOPS_AVX512)
    # GCC 12 warns about the _mm512_undefined values in its own headers.
    add_cpu_kernels(avx512 kAvx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
      $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-maybe-uninitialized>)
  endif()
endif()
