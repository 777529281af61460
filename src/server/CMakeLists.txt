find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
# The package's CMake file also demands the libraries of its own HTTP server and client.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

quire_layer(server
  SOURCES api_keys.cpp metrics.cpp origins.cpp routes.cpp server.cpp
          handlers/handovers.cpp handlers/page.cpp handlers/requests.cpp handlers/status.cpp
          http/listener.cpp http/message.cpp http/request_reader.cpp http/transport.cpp
  USES dialects
  PRIVATE Boost::headers OpenSSL::Crypto PkgConfig::prometheus)

target_compile_definitions(quire_server PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")

# The page, its libraries and the API's description go into the binary as they are.
find_path(QUIRE_JAVASCRIPT katex/katex.min.js PATHS /usr/share/javascript REQUIRED
  DOC "The folder with katex, marked and highlight.js, as Debian lays them out")
file(GLOB embedded_paths CONFIGURE_DEPENDS page/* openapi.json)
file(GLOB fonts ${QUIRE_JAVASCRIPT}/katex/fonts/*.woff2)
set(libraries highlight.js/highlight.min.js katex/katex.min.css katex/katex.min.js marked/marked.min.js)
list(TRANSFORM libraries PREPEND ${QUIRE_JAVASCRIPT}/)
list(TRANSFORM embedded_paths REPLACE "^.*/([^/]+)$" "\\1=\\0" OUTPUT_VARIABLE own_entries)
list(TRANSFORM libraries REPLACE "^.*/([^/]+)$" "lib/\\1=\\0" OUTPUT_VARIABLE library_entries)
list(TRANSFORM fonts REPLACE "^.*/([^/]+)$" "lib/fonts/\\1=\\0" OUTPUT_VARIABLE font_entries)
add_custom_command(OUTPUT embedded.cpp VERBATIM
  DEPENDS ${embedded_paths} ${libraries} ${fonts} ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded.cpp -DVERSION=${PROJECT_VERSION}
          "-DFILES=${own_entries};${library_entries};${font_entries}" -P ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake)
target_sources(quire_server PRIVATE embedded.cpp)
foreach(library highlight.js katex marked)
  install(FILES ${QUIRE_JAVASCRIPT}/../doc/libjs-${library}/copyright
          DESTINATION $<IF:$<BOOL:${SKBUILD}>,quire,${CMAKE_INSTALL_DOCDIR}>
          RENAME copyright.${library} OPTIONAL)
endforeach()
set_source_files_properties(embedded.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

set_source_files_properties(http/transport.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_NO_DEPRECATED)
# Asio orders its handlers with mutexes, which TSan follows, and also with fences, which GCC warns that it does not.
set_source_files_properties(http/transport.cpp PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
