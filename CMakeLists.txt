cmake_minimum_required(VERSION 3.25.2)  # the first that knows C++20 for nvcc
if(CMAKE_HOST_WIN32)
  message(FATAL_ERROR "detops does not support Windows. Build it under WSL 2 instead.")
endif()
project(detops VERSION 0.3.0 LANGUAGES CXX)

set(DETOPS_TORCH_DIR "" CACHE STRING
  "The torch package folders to build bindings for, or none; by default, that of python3")
set(DETOPS_CUDA "" CACHE STRING "1 or 0; if empty, CUDA is built when nvcc is found")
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

add_library(detops_settings INTERFACE)
target_include_directories(detops_settings INTERFACE csrc csrc/include)
# See Note [Exact IoU] for -ffp-contract. No kernel reads errno or the floating-point flags.
set(cxx_options -Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno -fno-trapping-math)
target_compile_options(detops_settings INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")

if(DETOPS_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr)
  target_compile_options(detops_settings INTERFACE
    "$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-fno-sanitize-recover=all;-Og;-g1>")
  target_link_options(detops_settings INTERFACE ${sanitizers})
endif()

include(cmake/torch.cmake)
if(DETOPS_TORCH_DIR STREQUAL "none")
  set(torch_folders)
elseif(DETOPS_TORCH_DIR)
  set(torch_folders ${DETOPS_TORCH_DIR})
else()
  detops_torch_of_python(torch_folders)
endif()

# The kernel library uses no part of torch, so one build serves every version.
add_library(detops_kernels SHARED csrc/core/host.cpp csrc/core/rle.cpp)
target_link_libraries(detops_kernels PRIVATE detops_settings)
set(targets)  # the enumerators of detops::Target that it holds

include(cmake/cpu.cmake)
include(cmake/cuda.cmake)
include(cmake/binding.cmake)
include(cmake/install.cmake)

if(DETOPS_DEVELOP)
  add_subdirectory(tests/emulator EXCLUDE_FROM_ALL)
endif()
