quire_test(server SOURCES server_test.cpp LIBRARIES quire_server quire_heap_hooks CONCURRENT)
