# A libdetops whose CUDA kernels run on the CPU. It is never installed.

set(binding binding)
if(NOT with_cuda)
  set(binding emulated_binding)
  add_binding(${binding} DETOPS_WITH_CUDA)
endif()

set(sources device.cpp planted_faults.cpp scheduler.cpp)
foreach(cuda_source ${cuda_sources})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/csrc/ops ${cuda_source})
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "#include \"${cuda_source}\"\n")
  list(APPEND sources ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
endforeach()

add_detops_library(detops_emulated ${binding} ${sources})
target_include_directories(detops_emulated BEFORE PRIVATE include)
# Fibers cannot work with a shadow stack.
target_compile_options(detops_emulated PRIVATE -O1 -fcf-protection=none)
if(NOT DETOPS_SANITIZE)
  # A misaligned vector access faults on a GPU.
  target_compile_options(detops_emulated PRIVATE -fsanitize=alignment -fsanitize-undefined-trap-on-error)
endif()
set_target_properties(detops_emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
