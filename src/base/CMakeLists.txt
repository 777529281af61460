find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)

quire_layer(base
  SOURCES base64.cpp clock.cpp error.cpp files.cpp hash.cpp heap.cpp interrupts.cpp json_writer.cpp log.cpp mapped_file.cpp
          memory.cpp random.cpp system.cpp thread_pool.cpp units.cpp user_folders.cpp utf8.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE OpenSSL::Crypto spdlog::spdlog)

# For programs only: it replaces `operator new`.
add_library(quire_heap_hooks OBJECT heap_hooks.cpp)
target_link_libraries(quire_heap_hooks PUBLIC quire_base)
