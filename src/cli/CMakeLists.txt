find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(yaml-cpp REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET GLOBAL libedit)

quire_layer(config SOURCES config_file.cpp USES base PRIVATE tomlplusplus::tomlplusplus yaml-cpp)

# Every command but serve, so none of them links the server.
add_library(quire_commands OBJECT batch/results.cpp batch/runner.cpp bench.cpp chat.cpp console_session.cpp downloads.cpp
                                  generate.cpp line_reader.cpp load.cpp perplexity.cpp placement_report.cpp plan.cpp
                                  plan_all.cpp progress.cpp verify.cpp verify_against.cpp)
target_link_libraries(quire_commands PUBLIC quire_dialects PkgConfig::libedit PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)

# Flags are parsed once, and CLI11 takes twice as long to compile with optimisation.
add_library(quire_cli OBJECT line/config_flags.cpp line/flag_groups.cpp line/foreign_flags.cpp line/main.cpp
                             line/manual.cpp serve.cpp)
target_link_libraries(quire_cli PUBLIC quire_commands $<TARGET_OBJECTS:quire_commands> quire_config
                                $<TARGET_OBJECTS:quire_heap_hooks> PRIVATE quire_server CLI11::CLI11)
target_compile_definitions(quire_cli PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")
target_compile_options(quire_cli PRIVATE -O0)

add_executable(quire)
target_link_libraries(quire PRIVATE quire_cli)
set_target_properties(quire PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
