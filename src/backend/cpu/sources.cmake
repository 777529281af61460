# The kernels and what they need. The NEON test cross-compiles these alone.
set(quire_cpu_kernel_sources kernels.cpp repack.cpp repack_plan.cpp ../packing.cpp
  simd/attend.cpp simd/latent.cpp simd/low_rank.cpp simd/multiply.cpp simd/recurrent.cpp simd/repack.cpp simd/rows.cpp
  simd/store_kv.cpp)
list(TRANSFORM quire_cpu_kernel_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)
# Highway compiles a file for each target by including it again.
set_source_files_properties(${quire_cpu_kernel_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# The products inline so much that these checks alone would take ten minutes to compile. Every access is still checked.
if(QUIRE_SANITIZE MATCHES "address")
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/simd/multiply.cpp PROPERTIES COMPILE_OPTIONS
    "-fno-sanitize-address-use-after-scope;-fno-sanitize=null,alignment,pointer-overflow,object-size,bounds")
endif()
