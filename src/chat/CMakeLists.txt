find_package(CURL 7.87 REQUIRED)
find_package(ZLIB REQUIRED)

quire_layer(chat
  SOURCES chat_model.cpp conversation.cpp generation.cpp infill.cpp pinned_prefix.cpp pooled_batch.cpp pooled_texts.cpp
          prompt_builder.cpp text_offsets.cpp truncation.cpp turns.cpp
          misses/comparison.cpp misses/miss_finder.cpp misses/prompt_fields.cpp misses/request_history.cpp
          models/loading.cpp models/model_card.cpp models/model_registry.cpp models/served_models.cpp
          runtime/memory_account.cpp runtime/worker_pool.cpp
          media/address.cpp media/data_url.cpp media/download.cpp media/image_loader.cpp media/image_memo.cpp
          media/quota.cpp media/sources.cpp
  USES engine text image
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json ZLIB::ZLIB)
target_compile_definitions(quire_chat PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")
