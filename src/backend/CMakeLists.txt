find_package(hwy 1.0.3 REQUIRED)
include(cpu/sources.cmake)

quire_layer(backend
  SOURCES ${quire_cpu_kernel_sources} cpu/adapters.cpp cpu/attention.cpp cpu/cpu_backend.cpp cpu/experts.cpp
    cpu/latent_attention.cpp cpu/logits.cpp cpu/products.cpp cpu/recurrence.cpp cpu/sampler.cpp cpu/encoder_tile.cpp
    cpu/row_operations.cpp capacity.cpp expert_cache.cpp low_rank.cpp watchdog.cpp weight_catalog.cpp
    cpu/expert_products.cpp cpu/host_experts.cpp cpu/weights/expert_slots.cpp cpu/weights/file_matrix.cpp
    cpu/weights/host_weights.cpp cpu/weights/matrix_stream.cpp
    self_check/probe_draft.cpp self_check/probe_program.cpp self_check/probe_steps.cpp self_check/probes.cpp
    self_check/random_weights.cpp self_check/sampler_probe.cpp self_check/self_check.cpp
  USES spec
  PRIVATE hwy::hwy ${CMAKE_DL_LIBS})
# The plain loops among the kernels rely on the vectoriser.
target_compile_options(quire_backend PRIVATE $<$<CONFIG:Release>:-O3>)
set_source_files_properties(cpu/logits.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

add_subdirectory(vulkan)
target_sources(quire_backend PRIVATE $<TARGET_OBJECTS:quire_vulkan>)
add_subdirectory(cuda)
