find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
# The package's CMake file also demands the libraries of its own HTTP server and client.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

quire_layer(server
  SOURCES api_keys.cpp metrics.cpp origins.cpp routes.cpp server.cpp
          handlers/cache.cpp handlers/models.cpp handlers/ollama.cpp handlers/page.cpp handlers/requests.cpp
          handlers/status.cpp
          http/listener.cpp http/message.cpp http/request_reader.cpp http/transport.cpp
  USES dialects
  PRIVATE Boost::headers OpenSSL::Crypto PkgConfig::prometheus)

target_compile_definitions(quire_server PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")

# The page and the API's description go into the binary as they are.
file(GLOB embedded CONFIGURE_DEPENDS page/* openapi.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${embedded})
foreach(file IN LISTS embedded)
  cmake_path(GET file FILENAME name)
  file(READ ${file} content)
  string(REPLACE "@VERSION@" ${PROJECT_VERSION} content "${content}")
  string(APPEND embedded_entries "{\"${name}\", R\"embedded(${content})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_files.inc CONTENT "@embedded_entries@" @ONLY)
target_include_directories(quire_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

set_source_files_properties(http/transport.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_NO_DEPRECATED)
# Asio orders its handlers with mutexes, which TSan follows, and also with fences, which GCC warns that it does not.
set_source_files_properties(http/transport.cpp PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
