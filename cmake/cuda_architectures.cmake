# Turns TORCH_CUDA_ARCH_LIST into a list like 8.0;9.0+PTX, of those that `nvcc` can build.

# Machine code also runs on later minor versions, and the driver compiles the PTX for all the rest.
set(every_architecture 7.5 8.0 9.0+PTX 10.0 12.0)

# torch's names.
set(named_architectures
  "Kepler+Tesla=3.7" "Kepler=3.5+PTX" "Maxwell+Tegra=5.3" "Maxwell=5.0 5.2+PTX"
  "Pascal=6.0 6.1+PTX" "Volta+Tegra=7.2" "Volta=7.0+PTX" "Turing=7.5+PTX" "Ampere+Tegra=8.7"
  "Ampere=8.0 8.6+PTX" "Ada=8.9+PTX" "Hopper=9.0+PTX" "Blackwell+Tegra=11.0"
  "Blackwell=10.0 10.3 12.0 12.1+PTX" "Rubin=10.7+PTX")

# Each with its PTX, for later GPUs. nvidia-smi numbers GPUs in another order than
# CUDA_VISIBLE_DEVICES does, so they all count unless that hides every one.
function(visible_architectures result)
  set(found)
  if(NOT DEFINED ENV{CUDA_VISIBLE_DEVICES} OR NOT "$ENV{CUDA_VISIBLE_DEVICES}" MATCHES "^(-1)?$")
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
      OUTPUT_VARIABLE listing RESULT_VARIABLE failed ERROR_QUIET)
    if(NOT failed)
      string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${listing}")
    endif()
  endif()
  list(TRANSFORM found APPEND +PTX)
  set(${result} ${found} PARENT_SCOPE)
endfunction()

function(buildable_architectures result nvcc)
  execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
  set(kept)
  foreach(architecture ${ARGN})
    if(NOT architecture MATCHES "^([0-9]+)\\.([0-9])[af]?(\\+PTX)?$")
      message(FATAL_ERROR
        "TORCH_CUDA_ARCH_LIST takes entries like 8.6, 9.0+PTX or Hopper, not ${architecture}")
    endif()
    # Our kernels need the warp operations of 7.0.
    if(CMAKE_MATCH_1 GREATER_EQUAL 7 AND known MATCHES "sm_${CMAKE_MATCH_1}${CMAKE_MATCH_2}\n")
      list(APPEND kept ${architecture})
    else()
      message(STATUS "Leaving out CUDA architecture ${architecture}, which detops or nvcc lacks")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES kept)
  set(${result} ${kept} PARENT_SCOPE)
endfunction()

function(choose_cuda_architectures result nvcc requested)
  if(requested MATCHES "^(native|Auto)?$")
    visible_architectures(visible)
    buildable_architectures(chosen ${nvcc} ${visible})
    if(NOT chosen)
      buildable_architectures(chosen ${nvcc} ${every_architecture})
    endif()
  else()
    string(REGEX REPLACE "All|Common" "${every_architecture}" listed "${requested}")
    foreach(entry ${named_architectures})
      string(REGEX MATCH "(.*)=(.*)" _ "${entry}")
      string(REPLACE "${CMAKE_MATCH_1}" "${CMAKE_MATCH_2}" listed "${listed}")
    endforeach()
    string(REGEX MATCHALL "[^ ;]+" listed "${listed}")
    buildable_architectures(chosen ${nvcc} ${listed})
    if(NOT chosen)
      message(FATAL_ERROR "detops can build none of TORCH_CUDA_ARCH_LIST=${requested} with ${nvcc}")
    endif()
  endif()
  set(${result} ${chosen} PARENT_SCOPE)
endfunction()
