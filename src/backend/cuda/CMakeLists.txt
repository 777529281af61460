# quire_backend gets either the whole backend or absent.cpp. Tests link quire_cuda_emulated in front of it.

# A kernel's float arithmetic is the CPU's: nothing is fused, approximated or flushed to zero.
set(nvcc_flags -std=c++20 -O3 --fmad=false --prec-div=true --prec-sqrt=true --ftz=false --expt-relaxed-constexpr
               -I${PROJECT_SOURCE_DIR}/src -ccbin ${CMAKE_CXX_COMPILER})
if(QUIRE_WERROR)
  list(APPEND nvcc_flags --Werror all-warnings)
endif()

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER host_sources EXCLUDE REGEX "/absent\\.cpp$")
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)

add_library(quire_cuda_host OBJECT EXCLUDE_FROM_ALL ${host_sources})
target_link_libraries(quire_cuda_host PRIVATE quire_spec)

find_program(QUIRE_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)

if(QUIRE_NVCC)
  # The kernels for sm_90, as NAME.ptx, NAME.cubin and ptxas's report NAME.txt. cuda_ptx_NAME makes one file's.
  cmake_path(REPLACE_FILENAME QUIRE_NVCC ptxas OUTPUT_VARIABLE ptxas)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/ptx)
  add_custom_target(cuda_ptx)
  foreach(kernel IN LISTS kernels)
    cmake_path(GET kernel STEM name)
    set(stem ${PROJECT_BINARY_DIR}/ptx/${name})
    add_custom_command(OUTPUT ${stem}.ptx ${stem}.cubin ${stem}.txt DEPENDS ${kernel} DEPFILE ${stem}.d VERBATIM
      COMMAND ${QUIRE_NVCC} ${nvcc_flags} -arch=sm_90 -MD -MF ${stem}.d -ptx ${kernel} -o ${stem}.ptx
      COMMAND ${ptxas} -arch=sm_90 --fmad=false -v ${stem}.ptx -o ${stem}.cubin 2> ${stem}.txt)
    add_custom_target(cuda_ptx_${name} DEPENDS ${stem}.txt)
    add_dependencies(cuda_ptx cuda_ptx_${name})
  endforeach()
  add_custom_target(cuda_ptx_check VERBATIM
    COMMAND python3 ${PROJECT_SOURCE_DIR}/scripts/check_ptx.py ${PROJECT_BINARY_DIR}/ptx ${kernels})
  add_dependencies(cuda_ptx_check cuda_ptx)
endif()

if(NOT QUIRE_CUDA)
  add_library(quire_cuda_absent OBJECT absent.cpp)
  target_link_libraries(quire_cuda_absent PRIVATE quire_spec)
  target_sources(quire_backend PRIVATE $<TARGET_OBJECTS:quire_cuda_absent>)
  return()
endif()

if(NOT QUIRE_NVCC)
  message(FATAL_ERROR "QUIRE_CUDA needs nvcc; put it on PATH, or set CUDA_HOME")
endif()
file(REAL_PATH ${QUIRE_NVCC} toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
find_library(QUIRE_CUDART cudart_static HINTS ${toolkit}/../lib64 ${toolkit}/../lib REQUIRED)

if(QUIRE_CUDA_ARCHITECTURES STREQUAL "native")
  set(code_flags -arch=native)
else()
  foreach(architecture IN LISTS QUIRE_CUDA_ARCHITECTURES)
    list(APPEND code_flags -gencode arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  # PTX for the first, which the driver compiles for any later GPU that has no code of its own.
  list(GET QUIRE_CUDA_ARCHITECTURES 0 first)
  list(APPEND code_flags -gencode arch=compute_${first},code=compute_${first})
endif()
set_property(GLOBAL PROPERTY QUIRE_NVCC_FLAGS ${nvcc_flags} ${code_flags} -Xcompiler=-fPIC,-fvisibility=hidden)

# quire_nvcc(VARIABLE sources... [FLAGS ...]) compiles for the GPU, and names the objects.
# CMake 3.25 knows no C++20 for CUDA.
function(quire_nvcc objects)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FLAGS")
  get_property(flags GLOBAL PROPERTY QUIRE_NVCC_FLAGS)
  foreach(source IN LISTS arg_UNPARSED_ARGUMENTS)
    cmake_path(GET source FILENAME name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
      COMMAND ${QUIRE_NVCC} ${flags} ${arg_FLAGS} -MD -MF ${object}.d -c ${source} -o ${object})
    list(APPEND made ${object})
  endforeach()
  set(${objects} ${made} PARENT_SCOPE)
endfunction()

# The runtime is linked statically, and opens the driver when it is first asked for a device.
quire_nvcc(device_objects ${kernels} ${CMAKE_CURRENT_SOURCE_DIR}/runtime.cu)
add_library(quire_cuda_device STATIC ${device_objects})
set_target_properties(quire_cuda_device PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(quire_cuda_device PRIVATE ${QUIRE_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
target_sources(quire_backend PRIVATE $<TARGET_OBJECTS:quire_cuda_host>)
target_link_libraries(quire_backend PRIVATE quire_cuda_device)
