quire_layer(cache
  SOURCES cached_sequence.cpp checkpoint_index.cpp draft_cache.cpp draft_pages.cpp eviction_queue.cpp
          feature_cache.cpp feature_index.cpp kv_cache.cpp
          offers.cpp page_allocator.cpp page_pool.cpp pins.cpp prefix_index.cpp resume_points.cpp state_cache.cpp
          tier_exchange.cpp tile_names.cpp write_back.cpp
  USES spec)
