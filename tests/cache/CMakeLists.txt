quire_test(cache SOURCES eviction_test.cpp LIBRARIES quire_cache)
