# A libdetops whose CUDA kernels run on the CPU. It is never installed.

if(kCuda IN_LIST targets)
  set(operators $<TARGET_OBJECTS:detops_operators>)
else()
  write_unity_file(operators.cpp "${targets};kCuda" ${operator_sources})
  set(operators ${CMAKE_CURRENT_BINARY_DIR}/operators.cpp)
endif()

set(kernels)
list(FILTER cuda_sources EXCLUDE REGEX probe.cu$)  # it only asks the driver
foreach(cuda_source ${cuda_sources})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/csrc ${cuda_source})
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"${cuda_source}\"\n")
  list(APPEND kernels ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()

add_library(detops_emulated SHARED
  ${operators} ${kernels} gpu.cpp memory.cpp planted_faults.cpp scheduler.cpp
  shared_pieces.cpp)
target_link_libraries(detops_emulated PRIVATE detops_settings detops_torch detops_kernels)
target_include_directories(detops_emulated BEFORE PRIVATE include)
# Fibers cannot work with a shadow stack.
target_compile_options(detops_emulated PRIVATE -O1 -fcf-protection=none)
if(NOT DETOPS_SANITIZE)
  # A misaligned vector access faults on a GPU.
  target_compile_options(detops_emulated PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
set_target_properties(detops_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
