quire_test(server SOURCES server_test.cpp LIBRARIES quire_server quire_heap_hooks CONCURRENT)
quire_test(media SOURCES media_test.cpp mock_site.cpp waiting_test.cpp LIBRARIES quire_server CONCURRENT)
quire_test(prompter SOURCES prompter_test.cpp LIBRARIES quire_server)
quire_test(workers SOURCES memory_account_test.cpp worker_pool_test.cpp LIBRARIES quire_server quire_heap_hooks CONCURRENT)
