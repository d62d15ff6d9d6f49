cmake_minimum_required(VERSION 3.21...4.0)

if(ESP_PLATFORM)
  idf_component_register(INCLUDE_DIRS include)
  return()
endif()

project(kalmite VERSION 0.1.0 DESCRIPTION "Kalman filters in one C header" LANGUAGES NONE)

# The header, which needs neither Python nor a build.
add_library(kalmite INTERFACE)
add_library(kalmite::kalmite ALIAS kalmite)
target_include_directories(kalmite INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")

# The Python package is itself an install prefix, with include/ and share/ inside it.
if(SKBUILD)
  set(root kalmite/)
  enable_language(C)
  add_subdirectory(src)
else()
  set(root "")
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(CMakePackageConfigHelpers)
  write_basic_package_version_file(
    kalmiteConfigVersion.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
  file(CONFIGURE OUTPUT kalmite.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..
includedir=${prefix}/include

Name: kalmite
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
]])
  install(FILES include/kalmite.h DESTINATION ${root}include)
  install(TARGETS kalmite EXPORT kalmite INCLUDES DESTINATION ${root}include)
  install(EXPORT kalmite NAMESPACE kalmite:: FILE kalmiteConfig.cmake
          DESTINATION ${root}share/cmake/kalmite)
  install(FILES "${PROJECT_BINARY_DIR}/kalmiteConfigVersion.cmake"
          DESTINATION ${root}share/cmake/kalmite)
  install(FILES "${PROJECT_BINARY_DIR}/kalmite.pc" DESTINATION ${root}share/pkgconfig)
endif()
