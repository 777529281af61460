quire_layer(cache
  SOURCES eviction_queue.cpp kv_cache.cpp page_pool.cpp prefix_index.cpp
  USES base)
