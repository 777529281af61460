find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)

quire_layer(base
  SOURCES clock.cpp dequantize.cpp error.cpp files.cpp hash.cpp kv_layout.cpp log.cpp memory.cpp system.cpp units.cpp utf8.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE OpenSSL::Crypto spdlog::spdlog)
