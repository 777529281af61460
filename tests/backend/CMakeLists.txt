add_subdirectory(cuda_emulation)
add_subdirectory(cuda)

quire_test(kernels SOURCES kernels_test.cpp repack_test.cpp state_kernels_test.cpp weights_test.cpp LIBRARIES quire_backend)
quire_test(backend SOURCES cpu_test.cpp host_weights_test.cpp latent_test.cpp logits_test.cpp products_test.cpp LIBRARIES quire_backend
  CONCURRENT)
quire_test(expert_cache SOURCES expert_cache_test.cpp LIBRARIES quire_backend)
quire_test(operations
  SOURCES column_operations_test.cpp expert_operations_test.cpp image_attention_test.cpp row_operations_test.cpp
    selective_scan_test.cpp state_operations_test.cpp
  LIBRARIES quire_cuda_tested)
quire_test(steps SOURCES sampler_test.cpp steps_test.cpp vulkan_sampler_test.cpp vulkan_test.cpp
  LIBRARIES quire_cuda_tested)

find_library(QUIRE_REAL_LOADER vulkan REQUIRED)
add_library(faulty_vulkan MODULE faulty_vulkan.cpp)
target_compile_definitions(faulty_vulkan PRIVATE VK_NO_PROTOTYPES QUIRE_REAL_LOADER="${QUIRE_REAL_LOADER}")
target_link_libraries(faulty_vulkan PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(faulty_vulkan PROPERTIES OUTPUT_NAME vulkan SUFFIX .so.1 NO_SONAME ON
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/faulty_vulkan)
