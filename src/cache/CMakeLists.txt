quire_layer(cache
  SOURCES checkpoint_index.cpp eviction_queue.cpp feature_index.cpp kv_cache.cpp kv_cache_eviction.cpp kv_cache_features.cpp
          kv_cache_state.cpp kv_cache_tiers.cpp offers.cpp page_pool.cpp prefix_index.cpp resume_points.cpp view_names.cpp
  USES spec)
