quire_test(spec SOURCES dequantize_test.cpp tile_windows_test.cpp weight_search_test.cpp LIBRARIES quire_spec)
