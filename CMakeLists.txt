cmake_minimum_required(VERSION 3.22)
project(Dewar VERSION 0.2.0 LANGUAGES CXX)

option(DEWAR_TESTS "Build the tests" ON)
option(DEWAR_WERROR "Treat compiler warnings as errors" OFF)
option(DEWAR_MEMKIND "Allocate DRAM through memkind where it is installed" ON)
option(DEWAR_FUZZ "Build the libFuzzer targets (needs clang and DEWAR_SANITIZE)" OFF)
set(DEWAR_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -g1 -DNDEBUG")
set(CMAKE_CXX_FLAGS_DEBUG "-g1")
# Compiling files in batches takes a third of the time, and lets calls between them be inlined.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_compile_options(-Wall -Wextra -Wshadow)
if(DEWAR_WERROR)
  add_compile_options(-Werror)
endif()
if(DEWAR_SANITIZE)
  add_compile_options(-fsanitize=${DEWAR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${DEWAR_SANITIZE})
endif()
if(DEWAR_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)

# Makes a library of the current folder's own sources:
#
#   dewar_layer(storage/space USES storage/pool LINKS fmt::fmt)
#
# is the target dewar_storage_space. Its files may include those of the layers that it USES, and of
# the layers that those use. scripts/check_layers.py reads these calls, and refuses any other include.
function(dewar_layer folder)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "USES;LINKS")
  string(REPLACE / _ target dewar_${folder})
  list(TRANSFORM layer_USES REPLACE / _)
  list(TRANSFORM layer_USES PREPEND dewar_)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PUBLIC ${layer_USES} ${layer_LINKS})
endfunction()

foreach(folder storage proto server client bench)
  add_subdirectory(${folder})
endforeach()
# What scripts/run builds: all but the tests and the benchmarks.
add_custom_target(programs)
add_dependencies(programs dewar-server dewar cached-cat cached-find journal)
include(conf/packaging/packaging.cmake)

if(DEWAR_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
