cmake_minimum_required(VERSION 3.25)
project(detops VERSION 0.1.0 LANGUAGES CXX)

set(DETOPS_CUDA "" CACHE STRING "1 or 0; if empty, CUDA is built when a matching nvcc is found")
set(TORCH_CUDA_ARCH_LIST "$ENV{TORCH_CUDA_ARCH_LIST}" CACHE STRING "For example: 8.6 9.0+PTX")
option(DETOPS_AVX512 "Build the AVX-512 kernels on x86-64" ON)
option(DETOPS_DEVELOP "Report register spills, and add the target detops_emulated for tests" OFF)
option(DETOPS_WERROR "Treat warnings as errors" OFF)
option(DETOPS_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${DETOPS_WERROR})

include(cmake/torch.cmake)

add_library(detops_settings INTERFACE)
target_include_directories(detops_settings INTERFACE csrc csrc/include)
target_link_libraries(detops_settings INTERFACE torch_libraries)
# See Note [Exact IoU] for -ffp-contract. No kernel reads errno or the floating-point flags.
target_compile_options(detops_settings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-ffp-contract=off;-fno-math-errno;-fno-trapping-math>")

if(DETOPS_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr)
  target_compile_options(detops_settings INTERFACE ${sanitizers} -fno-sanitize-recover=all -Og -g1)
  target_link_options(detops_settings INTERFACE ${sanitizers})
endif()

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp csrc/ops/*/cpu*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/ops/*/cuda*.cu)
file(GLOB binding_sources CONFIGURE_DEPENDS csrc/binding/*.cpp csrc/ops/*/op.cpp)
list(FILTER binding_sources EXCLUDE REGEX "cuda_device.cpp$")

# The baseline must come first. See Note [One namespace per instruction set].
set(cpu_objects)
set(cpu_definitions)
macro(add_cpu_kernels capability)
  add_library(kernels_${capability} OBJECT ${cpu_sources})
  target_link_libraries(kernels_${capability} PRIVATE detops_settings)
  target_compile_definitions(kernels_${capability} PRIVATE
    CPU_CAPABILITY=${capability} CPU_CAPABILITY_${capability})
  # -O3 takes far longer to compile, and of its passes only loop vectorisation matters here.
  target_compile_options(kernels_${capability} PRIVATE ${ARGN}
    -O2 $<$<CXX_COMPILER_ID:GNU>:-ftree-vectorize -fvect-cost-model=dynamic -fpeel-loops>)
  target_precompile_headers(kernels_${capability} PRIVATE csrc/cpu/simd.h)
  list(APPEND cpu_objects $<TARGET_OBJECTS:kernels_${capability}>)
  list(APPEND cpu_definitions DETOPS_WITH_${capability})
endmacro()

add_cpu_kernels(DEFAULT)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Generic tuning splits unaligned 256-bit accesses in two, for CPUs that predate AVX2.
  set(avx2_flags -mavx2 -mfma -mf16c -mtune=haswell)
  add_cpu_kernels(AVX2 ${avx2_flags})
  if(DETOPS_AVX512)
    # GCC 12 warns about the _mm512_undefined values in its own headers.
    add_cpu_kernels(AVX512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl
      -Wno-uninitialized $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  endif()
endif()

function(add_binding name)
  add_library(${name} OBJECT ${binding_sources})
  target_link_libraries(${name} PRIVATE detops_settings)
  target_compile_definitions(${name} PUBLIC ${cpu_definitions} ${ARGN})
  target_compile_options(${name} PRIVATE -O1)
  target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/csrc/binding/binding.h)
endfunction()

# Object libraries link in the order given, after the target's own sources.
function(add_detops_library name binding)
  add_library(${name} SHARED $<TARGET_OBJECTS:${binding}> ${ARGN} ${cpu_objects})
  target_link_libraries(${name} PRIVATE detops_settings)
  target_compile_definitions(${name} PRIVATE
    $<TARGET_PROPERTY:${binding},INTERFACE_COMPILE_DEFINITIONS>)
endfunction()

include(cmake/cuda.cmake)

add_library(device OBJECT csrc/binding/cuda_device.cpp)
target_link_libraries(device PRIVATE detops_settings)
if(with_cuda)
  add_binding(binding DETOPS_WITH_CUDA)
  add_detops_library(detops binding $<TARGET_OBJECTS:device> $<TARGET_OBJECTS:kernels_CUDA>)
  target_compile_definitions(device PRIVATE DETOPS_WITH_CUDA)
  target_include_directories(device SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  torch_library(c10_cuda_library c10_cuda)
  target_link_libraries(detops PRIVATE ${c10_cuda_library})
else()
  add_binding(binding)
  add_detops_library(detops binding $<TARGET_OBJECTS:device>)
endif()

if(DETOPS_DEVELOP)
  add_subdirectory(tests/emulator EXCLUDE_FROM_ALL)
endif()

include(cmake/install.cmake)
