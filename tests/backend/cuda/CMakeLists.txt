# Each of these folders is one program, cuda_FOLDER_test, whose tests hold on a GPU as in the emulation.
set_source_files_properties(needs_gpu.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # The bundle leaves it out.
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
  quire_nvcc_library(quire_cuda_probes SOURCES core/probes.cu ARCHITECTURES ${QUIRE_CUDA_ARCHITECTURES})
else()
  add_library(quire_cuda_probes ALIAS quire_cuda_test_kernels)
endif()
target_link_libraries(cuda_core_test PRIVATE quire_cuda_probes)

# These plant faults, so they are always emulated.
quire_test(cuda_faults SOURCES faults/device_errors_test.cpp faults/emulation_test.cpp
  LIBRARIES quire_cuda_test_kernels quire_cuda_emulated)
