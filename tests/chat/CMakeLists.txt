quire_test(media SOURCES media_test.cpp mock_site.cpp waiting_test.cpp LIBRARIES quire_chat CONCURRENT)
quire_test(prompt_builder SOURCES prompt_builder_test.cpp LIBRARIES quire_chat)
quire_test(runtime SOURCES async_task_test.cpp memory_account_test.cpp worker_pool_test.cpp
                   LIBRARIES quire_chat quire_heap_hooks CONCURRENT)
quire_test(model_registry SOURCES model_registry_test.cpp LIBRARIES quire_chat CONCURRENT)
