add_library(quire_test_support STATIC support.cpp)
target_include_directories(quire_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(quire_test_support PRIVATE QUIRE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
target_link_libraries(quire_test_support PUBLIC quire_base GTest::gmock)
