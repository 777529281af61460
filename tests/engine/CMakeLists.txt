add_library(quire_dense_model STATIC dense_model.cpp rounded_model.cpp)
target_link_libraries(quire_dense_model PUBLIC quire_models quire_test_support)

quire_test(engine
  SOURCES exactness_test.cpp images_test.cpp long_rope_test.cpp reference_test.cpp requests_test.cpp
          speculation_test.cpp streaming_test.cpp status_test.cpp vision_test.cpp
  LIBRARIES quire_engine quire_image quire_dense_model)
quire_test(drafts SOURCES cpu_steps_test.cpp draft_model_test.cpp mtp_test.cpp LIBRARIES quire_engine quire_image)
quire_test(gpu SOURCES cuda_test.cpp drafts_gpu_test.cpp gpu_test.cpp host_cache_gpu_test.cpp in_flight_test.cpp
  keep_test.cpp
  LIBRARIES quire_cuda_tested quire_engine quire_image)
quire_test(bidirectional_images SOURCES bidirectional_images_test.cpp
  LIBRARIES quire_cuda_tested quire_engine quire_image)
quire_test(quantized SOURCES quantized_test.cpp LIBRARIES quire_cuda_tested quire_engine quire_image)
quire_test(self_check SOURCES self_check_test.cpp LIBRARIES quire_cuda_emulated quire_engine quire_image)
quire_test(placement SOURCES memory_manager_test.cpp planner_test.cpp LIBRARIES quire_cuda_emulated quire_engine)
quire_test(model_files SOURCES gguf_test.cpp plan_test.cpp LIBRARIES quire_engine)
quire_test(engine_threads SOURCES constraint_test.cpp overlap_test.cpp threads_test.cpp LIBRARIES quire_engine CONCURRENT)
quire_test(engine_tiers SOURCES host_cache_test.cpp model_identity_test.cpp
  LIBRARIES quire_engine quire_image CONCURRENT)
# It replaces operator new, as the sanitizers do.
if(NOT QUIRE_SANITIZE)
  quire_test(endurance SOURCES endurance_test.cpp LIBRARIES quire_engine quire_image)
endif()

add_subdirectory(simulation)
