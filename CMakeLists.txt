cmake_minimum_required(VERSION 3.25)
project(quire VERSION 0.1.0 DESCRIPTION "An LLM inference server built around its KV cache" LANGUAGES CXX)

option(QUIRE_BUILD_TESTS "Build the C++ tests" OFF)
option(QUIRE_CUDA "Build the CUDA backend; needs nvcc" OFF)
set(QUIRE_CUDA_ARCHITECTURES "80;86;89;90;120" CACHE STRING "Compute capabilities, lowest first; or native")
option(QUIRE_FUZZ "Build the libFuzzer programs; needs Clang" OFF)
option(QUIRE_KERNEL_TESTS_ONLY "Build nothing but the CPU kernels and their tests, for a cross compiler" OFF)
option(QUIRE_WERROR "Treat compiler warnings as errors" OFF)
set(QUIRE_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(GNUInstallDirs)
include(Compiler)
include(Layers)

if(QUIRE_KERNEL_TESTS_ONLY)
  enable_testing()
  add_subdirectory(tests/backend/neon)
  return()
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

set(quire_layers base spec formats text image cache scheduler backend kv_transfer models sampling executor engine chat dialects server
                 api cli)
if(NOT PROJECT_IS_TOP_LEVEL)
  list(REMOVE_ITEM quire_layers cli)
endif()
foreach(layer IN LISTS quire_layers)
  add_subdirectory(src/${layer})
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(packaging)
endif()

if(QUIRE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(QUIRE_BUILD_TESTS OR QUIRE_FUZZ)
  add_subdirectory(fuzz)
endif()
