# The CUDA backend with its kernels compiled for the CPU. A program that links quire_cuda_emulated gets these objects
# ahead of quire_backend's archive, from which the linker then takes no CUDA code.

find_library(QUIRE_BOOST_CONTEXT NAMES libboost_context.a REQUIRED)

# What compiles a .cu file for the emulation.
add_library(quire_cuda_twin INTERFACE)
target_include_directories(quire_cuda_twin INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
# ThreadSanitizer cannot follow fibers. No CONCURRENT test may link the emulation, since its uninstrumented copies of the
# standard library's inline functions would replace the test's own.
target_compile_options(quire_cuda_twin INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas -fno-sanitize=thread
  "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/device_twin.h")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(quire_cuda_twin INTERFACE -mavx2 -mfma -mf16c)
endif()

file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/kernels/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
add_library(quire_cuda_kernels OBJECT ${kernels})
target_link_libraries(quire_cuda_kernels PRIVATE quire_cuda_twin)
target_compile_options(quire_cuda_kernels PRIVATE -O1)

add_library(quire_cuda_emulator OBJECT address_space.cpp block.cpp runtime.cpp warp_instructions.cpp)
target_link_libraries(quire_cuda_emulator PRIVATE quire_cuda_twin fmt::fmt)
target_compile_options(quire_cuda_emulator PRIVATE -O3)

add_library(quire_cuda_emulated INTERFACE)
target_sources(quire_cuda_emulated INTERFACE
  $<TARGET_OBJECTS:quire_cuda_host> $<TARGET_OBJECTS:quire_cuda_kernels> $<TARGET_OBJECTS:quire_cuda_emulator>)
target_link_libraries(quire_cuda_emulated INTERFACE quire_backend ${QUIRE_BOOST_CONTEXT})

# For tests that hold on any device: the real one in a CUDA build, and otherwise the emulation.
add_library(quire_cuda_tested INTERFACE)
target_link_libraries(quire_cuda_tested INTERFACE $<IF:$<BOOL:${QUIRE_CUDA}>,quire_backend,quire_cuda_emulated>)

add_executable(quire_emulated)
target_link_libraries(quire_emulated PRIVATE quire_cli quire_cuda_emulated)
if(QUIRE_SANITIZE MATCHES address)
  target_link_libraries(quire_emulated PRIVATE quire_driver_leaks)
endif()
# build/cuda-emulated/quire; a sanitized build keeps its own in its folder.
set(emulated_root ${PROJECT_SOURCE_DIR}/build)
if(QUIRE_SANITIZE)
  set(emulated_root ${PROJECT_BINARY_DIR})
endif()
set_target_properties(quire_emulated PROPERTIES OUTPUT_NAME quire RUNTIME_OUTPUT_DIRECTORY ${emulated_root}/cuda-emulated)
