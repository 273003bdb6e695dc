# Decides whether to build the CUDA kernels, and if so adds them to detops_kernels.

file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/ops/*/cuda*.cu csrc/cuda/*.cu)
if(NOT DETOPS_CUDA STREQUAL "" AND NOT DETOPS_CUDA)
  return()
endif()

find_program(nvcc NAMES $ENV{CUDACXX} nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda PATH_SUFFIXES bin NO_CACHE)
if(nvcc)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE nvcc_banner)
  if(NOT nvcc_banner MATCHES "release ([0-9]+)" OR CMAKE_MATCH_1 LESS 12)
    set(obstacle "${nvcc} is older than CUDA 12")
  endif()
else()
  set(obstacle "nvcc is not on PATH or under CUDA_HOME")
endif()
if(torch_folders AND NOT DETOPS_CUDA)
  list(GET torch_folders 0 first_torch)
  detops_read_torch(${first_torch})
  if(NOT torch_cuda_version)
    set(obstacle "torch ${torch_version} has no CUDA")
  endif()
endif()
if(obstacle AND DETOPS_CUDA)
  message(FATAL_ERROR "DETOPS_CUDA is set, but ${obstacle}")
elseif(obstacle)
  message(STATUS "Building detops without CUDA: ${obstacle}")
  return()
endif()

include(cmake/cuda_architectures.cmake)
choose_cuda_architectures(cuda_architectures ${nvcc} "${TORCH_CUDA_ARCH_LIST}")
# To CMake, 90 is machine code and PTX, and 90-real is machine code alone.
list(TRANSFORM cuda_architectures APPEND -real OUTPUT_VARIABLE CMAKE_CUDA_ARCHITECTURES)
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "\\.|\\+PTX-real" "")
list(JOIN cuda_architectures " " cuda_architectures)
message(STATUS "Building detops for the CUDA architectures ${cuda_architectures}")

set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "")
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
# The runtime is linked in, so the library loads beside a torch for any CUDA, or for none.
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)

add_library(kernels_cuda OBJECT ${cuda_sources})
target_link_libraries(kernels_cuda PRIVATE detops_settings)
# See Note [Exact IoU] for -fmad. NDEBUG would hide the device's assertion.
target_compile_options(kernels_cuda PRIVATE -fmad=false --expt-relaxed-constexpr -UNDEBUG)
if(DETOPS_DEVELOP)
  # With DETOPS_WERROR, a spill or a use of local memory fails the build.
  target_compile_options(kernels_cuda PRIVATE -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
endif()
target_sources(detops_kernels PRIVATE $<TARGET_OBJECTS:kernels_cuda>)
list(APPEND targets kCuda)
