# The programs that `make gpu-bundle` packs beside quire.

find_package(GTest REQUIRED)

# All the tests that can use a GPU, as one program, so that the archive has the kernels only once more.
add_executable(bundled_tests EXCLUDE_FROM_ALL)
foreach(part IN ITEMS operations steps cuda_attention cuda_core cuda_products cuda_state gpu)
  target_sources(bundled_tests PRIVATE $<FILTER:$<TARGET_OBJECTS:${part}_test>,EXCLUDE,needs_gpu>)
  add_dependencies(bundled_tests ${part}_test)
endforeach()
set_target_properties(bundled_tests PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(bundled_tests PRIVATE quire_test_support GTest::gtest_main quire_cuda_probes quire_cuda_tested
                                            quire_engine quire_image)
