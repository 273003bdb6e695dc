# Builds a libdetops for each torch: the operators' schemas and checks, linked to detops_kernels.
# The first is the target `detops`. With several, each file is named like libdetops-2.14.so.

file(GLOB operator_sources RELATIVE ${PROJECT_SOURCE_DIR}/csrc CONFIGURE_DEPENDS
  csrc/binding/*.cpp csrc/ops/*/op.cpp csrc/overrides/*.cpp)
# The tests' emulator replaces these two, and reuses the rest.
set(platform_sources binding/gpu.cpp binding/memory.cpp)
list(REMOVE_ITEM operator_sources ${platform_sources})

# See Note [One binding file]. Import compiles the same files for a torch that has no binding.
function(write_unity_file path targets)
  list(TRANSFORM targets PREPEND Target::)
  list(JOIN targets ", " targets)
  list(JOIN ARGN "\"\n#include \"" includes)
  file(CONFIGURE OUTPUT ${path} CONTENT "#define DETOPS_TARGETS ${targets}\n#include \"${includes}\"\n")
endfunction()

set(unity_files ${PROJECT_BINARY_DIR}/operators.cpp ${PROJECT_BINARY_DIR}/platform.cpp)
write_unity_file(operators.cpp "${targets}" ${operator_sources})
write_unity_file(platform.cpp "${targets}" ${platform_sources})

set(bindings)
set(torch_versions)
list(LENGTH torch_folders torch_count)
foreach(folder ${torch_folders})
  detops_read_torch(${folder})
  set(name detops)
  if(bindings)
    set(name detops_${torch_series})
  endif()
  detops_add_torch(${name}_torch ${folder})

  add_library(${name}_operators OBJECT ${PROJECT_BINARY_DIR}/operators.cpp)
  target_link_libraries(${name}_operators PUBLIC detops_settings ${name}_torch detops_kernels
    ${CMAKE_DL_LIBS})
  target_compile_options(${name}_operators PUBLIC -O1)
  set_target_properties(${name}_operators PROPERTIES OPTIMIZE_DEPENDENCIES ON)

  add_library(${name} SHARED ${PROJECT_BINARY_DIR}/platform.cpp)
  target_link_libraries(${name} PRIVATE ${name}_operators)
  if(torch_count GREATER 1)
    set_target_properties(${name} PROPERTIES OUTPUT_NAME detops-${torch_series})
  endif()
  list(APPEND bindings ${name})
  list(APPEND torch_versions ${torch_version})
endforeach()
