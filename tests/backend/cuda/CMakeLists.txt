# Each of these folders is one program, cuda_FOLDER_test, whose tests hold on a GPU as in the emulation.
foreach(part IN ITEMS attention core products state)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*.cpp)
  if(sources)
    quire_test(cuda_${part} SOURCES ${sources} needs_gpu.cpp LIBRARIES quire_cuda_tested)
  endif()
endforeach()

set_source_files_properties(core/probes.cu faults/broken_kernels.cu PROPERTIES LANGUAGE CXX)
add_library(quire_cuda_test_kernels STATIC core/probes.cu faults/broken_kernels.cu)
target_link_libraries(quire_cuda_test_kernels PRIVATE quire_cuda_twin)
if(QUIRE_CUDA)
  quire_nvcc(probes ${CMAKE_CURRENT_SOURCE_DIR}/core/probes.cu FLAGS -I${PROJECT_SOURCE_DIR}/tests)
  target_sources(cuda_core_test PRIVATE ${probes})
else()
  target_link_libraries(cuda_core_test PRIVATE quire_cuda_test_kernels)
endif()

# These plant faults, so they are always emulated.
quire_test(cuda_faults SOURCES faults/device_errors_test.cpp faults/emulation_test.cpp
  LIBRARIES quire_cuda_test_kernels quire_cuda_emulated)
