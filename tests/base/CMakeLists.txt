quire_test(base SOURCES base_test.cpp dequantize_test.cpp)
