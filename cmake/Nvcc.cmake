# Compiling for NVIDIA GPUs. CMake 3.25 knows no C++20 for CUDA, so nvcc is called directly.

find_program(QUIRE_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
if(QUIRE_CUDA AND NOT QUIRE_NVCC)
  message(FATAL_ERROR "QUIRE_CUDA needs nvcc; put it on PATH, or set CUDA_HOME")
endif()

# quire_nvcc_library(NAME SOURCES ... ARCHITECTURES ... [REPORTS folder])
# A static library with code for each architecture, and PTX for the first, which the driver compiles for any later GPU
# that has no code of its own. For each FILE.cu, REPORTS gets FILE.ptx and ptxas's report FILE.txt.
function(quire_nvcc_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "REPORTS" "SOURCES;ARCHITECTURES")
  # A kernel's float arithmetic is the CPU's: nothing is fused, approximated or flushed to zero.
  set(flags -std=c++20 -O3 --fmad=false --prec-div=true --prec-sqrt=true --ftz=false --expt-relaxed-constexpr
            -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/tests
            -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-fvisibility=hidden -Xfatbin=-compress-all)
  if(QUIRE_WERROR)
    list(APPEND flags --Werror all-warnings)
  endif()
  foreach(architecture IN LISTS arg_ARCHITECTURES)
    list(APPEND flags -gencode arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(GET arg_ARCHITECTURES 0 first)
  list(APPEND flags -gencode arch=compute_${first},code=compute_${first})

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name})
  if(arg_REPORTS)
    set(folder ${arg_REPORTS})
    list(APPEND flags -Xptxas=-v --keep --keep-dir ${folder})
  endif()
  file(MAKE_DIRECTORY ${folder})
  add_library(${name} STATIC EXCLUDE_FROM_ALL)
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM stem)
    set(stem ${folder}/${stem})
    set(command ${QUIRE_NVCC} ${flags} -MD -MF ${stem}.d -c ${source} -o ${stem}.o)
    if(arg_REPORTS)
      # The report comes on the same stream as any errors.
      list(APPEND command 2> ${stem}.txt || sh -c "cat '${stem}.txt' && false")
    endif()
    add_custom_command(OUTPUT ${stem}.o DEPENDS ${source} DEPFILE ${stem}.d COMMAND ${command} VERBATIM)
    target_sources(${name} PRIVATE ${stem}.o)
  endforeach()

  # The runtime is linked statically, and opens the driver when it is first asked for a device.
  file(REAL_PATH ${QUIRE_NVCC} compiler)
  cmake_path(GET compiler PARENT_PATH toolkit)
  find_library(cudart cudart_static HINTS ${toolkit}/../lib64 ${toolkit}/../lib NO_CACHE REQUIRED)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE ${cudart} Threads::Threads ${CMAKE_DL_LIBS} rt)
endfunction()
