# Finds the torch of a Python environment.
#
# find_package(Torch) is avoided: with a CUDA wheel it fails unless a whole CUDA toolkit is there.

function(detops_torch_of_python result)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c "import torch; print(torch.__path__[0], end='')"
    OUTPUT_VARIABLE folder COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

# Sets torch_version, torch_series (like 2.14) and torch_cuda_version.
function(detops_read_torch folder)
  if(NOT EXISTS ${folder}/version.py)
    message(FATAL_ERROR "DETOPS_TORCH_DIR must name a folder like site-packages/torch, not ${folder}")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/version.py)
  file(READ ${folder}/version.py facts)
  string(REGEX MATCH "__version__ = '(([0-9]+\\.[0-9]+)[^']*)'" _ "${facts}")
  if(CMAKE_MATCH_2 VERSION_LESS 2.11)
    message(FATAL_ERROR "detops needs torch 2.11 or newer, but found ${CMAKE_MATCH_1}")
  endif()
  set(torch_version ${CMAKE_MATCH_1} PARENT_SCOPE)
  set(torch_series ${CMAKE_MATCH_2} PARENT_SCOPE)
  string(REGEX MATCH "\ncuda[^=\n]*= '([^']+)'" _ "${facts}")
  set(torch_cuda_version "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Defines a target with the headers of torch and its CPU libraries.
function(detops_add_torch name folder)
  add_library(${name} INTERFACE IMPORTED)
  target_include_directories(${name} INTERFACE
    ${folder}/include ${folder}/include/torch/csrc/api/include)
  target_link_libraries(${name} INTERFACE
    ${folder}/lib/libc10${CMAKE_SHARED_LIBRARY_SUFFIX}
    ${folder}/lib/libtorch_cpu${CMAKE_SHARED_LIBRARY_SUFFIX})
endfunction()
