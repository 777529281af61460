quire_test(cache SOURCES checkpoint_test.cpp eviction_test.cpp page_pool_test.cpp LIBRARIES quire_cache)
