# Defines the target torch_libraries from the torch of a Python environment.
#
# find_package(Torch) is avoided: with a CUDA wheel it fails unless a whole CUDA toolkit is there.

set(DETOPS_TORCH_DIR "" CACHE PATH "The torch package folder; by default, that of python3")
if(NOT DETOPS_TORCH_DIR)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c "import torch; print(torch.__path__[0], end='')"
    OUTPUT_VARIABLE DETOPS_TORCH_DIR COMMAND_ERROR_IS_FATAL ANY)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${DETOPS_TORCH_DIR}/version.py)
file(READ ${DETOPS_TORCH_DIR}/version.py torch_facts)
string(REGEX MATCH "__version__ = '([^']+)'" _ "${torch_facts}")
set(torch_version ${CMAKE_MATCH_1})
string(REGEX MATCH "\ncuda[^=\n]*= '([^']+)'" _ "${torch_facts}")
set(torch_cuda_version "${CMAKE_MATCH_1}")
if(torch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "detops needs torch 2.11 or newer, but found ${torch_version}")
endif()

function(torch_library variable name)
  set(${variable}
    ${DETOPS_TORCH_DIR}/lib/${CMAKE_SHARED_LIBRARY_PREFIX}${name}${CMAKE_SHARED_LIBRARY_SUFFIX}
    PARENT_SCOPE)
endfunction()

torch_library(c10_library c10)
torch_library(torch_cpu_library torch_cpu)
add_library(torch_libraries INTERFACE IMPORTED)
target_include_directories(torch_libraries INTERFACE
  ${DETOPS_TORCH_DIR}/include ${DETOPS_TORCH_DIR}/include/torch/csrc/api/include)
target_link_libraries(torch_libraries INTERFACE ${c10_library} ${torch_cpu_library})
