find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)

quire_layer(base
  SOURCES clock.cpp dequantize.cpp error.cpp files.cpp hash.cpp heap.cpp interrupts.cpp json_writer.cpp kv_layout.cpp log.cpp
          memory.cpp picture.cpp random.cpp system.cpp thread_pool.cpp units.cpp utf8.cpp weight_codes.cpp weight_search.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE OpenSSL::Crypto spdlog::spdlog)
# Every weight passes through these loops while a model loads, and they rely on the vectoriser.
set_source_files_properties(dequantize.cpp weight_codes.cpp weight_search.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# For programs only: it replaces `operator new`.
add_library(quire_heap_hooks OBJECT heap_hooks.cpp)
target_link_libraries(quire_heap_hooks PUBLIC quire_base)
