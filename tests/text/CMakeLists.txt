quire_test(tokenizer SOURCES tokenizer_test.cpp LIBRARIES quire_text)

# test_tokenizer_reference.py talks to this program.
add_executable(tokenizer_driver tokenizer_driver.cpp)
target_link_libraries(tokenizer_driver PRIVATE quire_text)

add_subdirectory(grammar)
add_subdirectory(jinja)
add_subdirectory(reply)
