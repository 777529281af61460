# Each NAME_fuzz.cpp is a libFuzzer program under the preset `fuzz`. The plain test build only compiles them, so that they are
# linted and keep up with the code.

file(GLOB fuzz_sources CONFIGURE_DEPENDS *_fuzz.cpp)
set(fuzzed_layers quire_formats quire_models quire_text quire_image quire_kv_transfer quire_engine quire_config
  quire_dialects quire_server)
set_source_files_properties(adapter_fuzz.cpp gguf_fuzz.cpp schema_fuzz.cpp
  PROPERTIES COMPILE_DEFINITIONS QUIRE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

if(QUIRE_FUZZ)
  add_custom_target(fuzzers)
  foreach(source IN LISTS fuzz_sources)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${fuzzed_layers})
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
    add_dependencies(fuzzers ${name})
  endforeach()
elseif(NOT QUIRE_SANITIZE)
  add_library(fuzz_sources OBJECT ${fuzz_sources})
  set_target_properties(fuzz_sources PROPERTIES UNITY_BUILD OFF)
  target_compile_options(fuzz_sources PRIVATE -O0)
  target_link_libraries(fuzz_sources PRIVATE ${fuzzed_layers})
endif()
