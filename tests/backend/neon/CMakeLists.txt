# The kernel tests alone, for a cross compiler. They need no library of the target's: Highway is used as headers, and
# GoogleTest is built from Debian's sources.
include(${PROJECT_SOURCE_DIR}/src/backend/cpu/sources.cmake)
set(QUIRE_GOOGLETEST_SOURCES /usr/src/googletest/googletest CACHE PATH "GoogleTest's source folder")

set(weight_sources codebook_blocks.cpp codebooks.cpp dequantize.cpp grid_rows.cpp weight_codes.cpp weight_search.cpp)
list(TRANSFORM weight_sources PREPEND ${PROJECT_SOURCE_DIR}/src/spec/)
add_library(neon_kernels STATIC ${quire_cpu_kernel_sources} ${weight_sources})
target_include_directories(neon_kernels PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(neon_kernels PRIVATE -O3)

add_executable(kernels_test ../kernels_test.cpp ../repack_test.cpp ../state_kernels_test.cpp ../weights_test.cpp
                            ${QUIRE_GOOGLETEST_SOURCES}/src/gtest-all.cc
                            ${QUIRE_GOOGLETEST_SOURCES}/src/gtest_main.cc)
target_include_directories(kernels_test SYSTEM PRIVATE ${QUIRE_GOOGLETEST_SOURCES} ${QUIRE_GOOGLETEST_SOURCES}/include)
target_compile_options(kernels_test PRIVATE -O0)
target_link_libraries(kernels_test PRIVATE neon_kernels)
target_link_options(kernels_test PRIVATE -static -Wl,--no-warnings)

add_test(NAME neon_kernels COMMAND kernels_test)
set_tests_properties(neon_kernels PROPERTIES ENVIRONMENT "QEMU_CPU=neoverse-n1;QUIRE_EXPECT_KERNELS=neon")
add_test(NAME i8mm_kernels COMMAND kernels_test --gtest_filter=*/i8mm:*ExpectedSet*)
set_tests_properties(i8mm_kernels PROPERTIES ENVIRONMENT "QEMU_CPU=max;QUIRE_EXPECT_KERNELS=i8mm")
