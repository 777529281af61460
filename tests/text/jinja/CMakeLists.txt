quire_test(template SOURCES chat_tokens_test.cpp template_test.cpp template_traits_test.cpp LIBRARIES quire_text CONCURRENT)

# test_template_reference.py talks to this program.
add_executable(render_template render_template.cpp)
target_compile_options(render_template PRIVATE -O0)
target_link_libraries(render_template PRIVATE quire_text)
