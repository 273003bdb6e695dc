# The same tree serves C++ programs and, with detops_torch/ as its prefix, the Python package.

# Import reads this before it loads a binding, which another torch could crash.
list(JOIN torch_versions " " torch_versions)
file(CONFIGURE OUTPUT build.json CONTENT [[
{
  "detops": "@PROJECT_VERSION@",
  "torch": "@torch_versions@",
  "compiler": "@CMAKE_CXX_COMPILER_ID@ @CMAKE_CXX_COMPILER_VERSION@",
  "cuda": "@CMAKE_CUDA_COMPILER_VERSION@",
  "cuda_architectures": "@cuda_architectures@"
}
]])
install(FILES ${PROJECT_BINARY_DIR}/build.json DESTINATION share/detops)

set(origin $ORIGIN)
if(APPLE)
  set(origin @loader_path)
endif()
foreach(binding ${bindings})
  set_target_properties(${binding} PROPERTIES INSTALL_RPATH "${origin};${origin}/../../torch/lib")
endforeach()
install(TARGETS detops_kernels ${bindings} LIBRARY DESTINATION lib)
install(DIRECTORY csrc/include/ DESTINATION include)

# The binding's source, for a torch that is not among those.
install(FILES ${unity_files} DESTINATION share/detops/binding)
install(DIRECTORY csrc/binding csrc/core csrc/ops csrc/overrides DESTINATION share/detops/binding
  REGEX "/(cpu|cuda)[^/]*\\.(cpp|cu)$" EXCLUDE)

include(CMakePackageConfigHelpers)
configure_file(cmake/detopsConfig.cmake.in detopsConfig.cmake @ONLY)
write_basic_package_version_file(detopsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/torch.cmake
  ${PROJECT_BINARY_DIR}/detopsConfig.cmake ${PROJECT_BINARY_DIR}/detopsConfigVersion.cmake
  DESTINATION share/cmake/detops)
