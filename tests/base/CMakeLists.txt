quire_test(base SOURCES base_test.cpp dequantize_test.cpp weight_search_test.cpp)
