find_package(CLI11 REQUIRED)

add_library(quire_cli OBJECT bench.cpp generate.cpp load.cpp main.cpp perplexity.cpp plan.cpp progress.cpp serve.cpp)
target_link_libraries(quire_cli PUBLIC quire_server quire_engine PRIVATE CLI11::CLI11)
target_compile_definitions(quire_cli PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")

add_executable(quire)
target_link_libraries(quire PRIVATE quire_cli)
set_target_properties(quire PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Flags are parsed once, and CLI11 takes twice as long to compile with optimisation.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
