quire_test(grammar SOURCES masks_test.cpp rules_test.cpp LIBRARIES quire_text CONCURRENT)

# test_schema_reference.py talks to this program.
add_executable(grammar_driver grammar_driver.cpp)
target_compile_options(grammar_driver PRIVATE -O0)
target_link_libraries(grammar_driver PRIVATE quire_text)
