# quire_layer(NAME SOURCES ... [USES layers...] [PUBLIC libraries...] [PRIVATE libraries...])
# Defines quire_NAME, the one library of src/NAME.
function(quire_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;PUBLIC;PRIVATE")
  add_library(quire_${name} STATIC ${arg_SOURCES})
  target_include_directories(quire_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM arg_USES PREPEND quire_)
  target_link_libraries(quire_${name} PUBLIC ${arg_USES} ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  # Optimising takes most of a sanitized build's time, and the tests spend little of theirs in these layers.
  if(QUIRE_SANITIZE AND NOT QUIRE_FUZZ AND name MATCHES "^(formats|text|models|kv_transfer|chat|dialects|server|config)$")
    target_compile_options(quire_${name} PRIVATE -O0)
  endif()
endfunction()

# quire_test(NAME SOURCES ... [LIBRARIES ...] [TIMEOUT SECONDS] [CONCURRENT])
# Defines NAME_test, a GoogleTest program. TSan runs the CONCURRENT ones.
function(quire_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CONCURRENT" "TIMEOUT" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  # The code under test is optimised; the assertions only need to compile quickly.
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE quire_test_support GTest::gtest_main ${arg_LIBRARIES})
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  set(properties TIMEOUT ${arg_TIMEOUT})
  if(arg_CONCURRENT)
    list(APPEND properties LABELS concurrent)
    add_dependencies(concurrent_tests ${name}_test)
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES ${properties})
endfunction()
