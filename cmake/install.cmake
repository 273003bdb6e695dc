# The same tree serves C++ programs and, with detops_torch/ as its prefix, the Python package.

# Import reads this before it loads the library, which another torch could crash.
file(CONFIGURE OUTPUT build.json CONTENT [[
{
  "detops": "@PROJECT_VERSION@",
  "torch": "@torch_version@",
  "compiler": "@CMAKE_CXX_COMPILER_ID@ @CMAKE_CXX_COMPILER_VERSION@",
  "cuda": "@CMAKE_CUDA_COMPILER_VERSION@",
  "cuda_architectures": "@cuda_architectures@"
}
]])

set_target_properties(detops PROPERTIES INSTALL_RPATH "$ORIGIN/../../torch/lib")
install(TARGETS detops LIBRARY DESTINATION lib)
install(DIRECTORY csrc/include/ DESTINATION include)
install(FILES ${PROJECT_BINARY_DIR}/build.json DESTINATION share/detops)

include(CMakePackageConfigHelpers)
configure_file(cmake/detopsConfig.cmake.in detopsConfig.cmake @ONLY)
write_basic_package_version_file(detopsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/torch.cmake
  ${PROJECT_BINARY_DIR}/detopsConfig.cmake ${PROJECT_BINARY_DIR}/detopsConfigVersion.cmake
  DESTINATION share/cmake/detops)
