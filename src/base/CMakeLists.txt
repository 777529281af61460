find_package(spdlog REQUIRED)

quire_layer(base
  SOURCES clock.cpp error.cpp files.cpp log.cpp memory.cpp system.cpp units.cpp utf8.cpp
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog)
