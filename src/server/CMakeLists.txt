find_package(Boost 1.81 CONFIG REQUIRED)
find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
# The package's CMake file also demands the libraries of its own HTTP server and client.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET GLOBAL prometheus-cpp-core)

quire_layer(server
  SOURCES api_keys.cpp errands.cpp exchange.cpp failure.cpp field.cpp generation.cpp handover.cpp json_writer.cpp metrics.cpp
          origins.cpp prompter.cpp turns.cpp routes.cpp server.cpp
          http/listener.cpp http/message.cpp http/request_reader.cpp http/transport.cpp
          media/address.cpp media/data_url.cpp media/download.cpp media/picture_loader.cpp media/picture_memo.cpp
          media/quota.cpp media/sources.cpp
          block_writer.cpp request_fields.cpp tool_list.cpp
          anthropic/reply.cpp anthropic/request.cpp
          openai/reply.cpp openai/request.cpp
          responses/reply.cpp responses/request.cpp responses/tools.cpp
  USES engine text image
  PRIVATE Boost::headers CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::prometheus)

set_source_files_properties(routes.cpp PROPERTIES COMPILE_DEFINITIONS QUIRE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(http/transport.cpp PROPERTIES COMPILE_DEFINITIONS BOOST_ASIO_NO_DEPRECATED)
# Asio orders its handlers with mutexes, which TSan follows, and also with fences, which GCC warns that it does not.
set_source_files_properties(http/transport.cpp PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
