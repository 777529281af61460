# quire_backend gets either the whole backend or absent.cpp. Tests link quire_cuda_emulated in front of it.

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER host_sources EXCLUDE REGEX "/absent\\.cpp$")
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)

add_library(quire_cuda_host OBJECT EXCLUDE_FROM_ALL ${host_sources})
target_link_libraries(quire_cuda_host PRIVATE quire_spec)

if(QUIRE_CUDA)
  quire_nvcc_library(quire_cuda_device SOURCES ${kernels} runtime.cu ARCHITECTURES ${QUIRE_CUDA_ARCHITECTURES})
  target_sources(quire_backend PRIVATE $<TARGET_OBJECTS:quire_cuda_host>)
  target_link_libraries(quire_backend PRIVATE quire_cuda_device)
else()
  add_library(quire_cuda_absent OBJECT absent.cpp)
  target_link_libraries(quire_cuda_absent PRIVATE quire_spec)
  target_sources(quire_backend PRIVATE $<TARGET_OBJECTS:quire_cuda_absent>)
endif()

# What CI compiles, without a GPU.
if(QUIRE_BUILD_TESTS AND QUIRE_NVCC)
  quire_nvcc_library(quire_cuda_sm_90 SOURCES ${kernels} runtime.cu ARCHITECTURES 90 REPORTS ${PROJECT_BINARY_DIR}/ptx)
  add_custom_target(cuda_ptx_check DEPENDS quire_cuda_sm_90 VERBATIM
    COMMAND python3 ${PROJECT_SOURCE_DIR}/scripts/check_ptx.py ${PROJECT_BINARY_DIR}/ptx ${kernels})
endif()
