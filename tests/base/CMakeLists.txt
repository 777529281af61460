quire_test(base SOURCES base_test.cpp mapped_file_test.cpp)
