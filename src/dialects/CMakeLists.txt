find_package(SQLite3 REQUIRED)

quire_layer(dialects
  SOURCES block_writer.cpp endpoints.cpp failure.cpp
          fields/chat_fields.cpp fields/field.cpp fields/generation_fields.cpp fields/pooling_fields.cpp
          fields/tool_list.cpp
          pins/pin_registry.cpp pins/pin_table.cpp
          pipeline/local_client.cpp pipeline/preparation.cpp pipeline/responder.cpp
          anthropic/built_in_tools.cpp anthropic/reply.cpp anthropic/request.cpp
          infill/infill.cpp
          ollama/embed.cpp ollama/reply.cpp ollama/request.cpp
          openai/reply.cpp openai/request.cpp openai/stored_chat.cpp
          pooling/embeddings.cpp pooling/rerank.cpp
          resources/cache.cpp resources/cache_view.cpp resources/models.cpp resources/ollama.cpp resources/resources.cpp
          resources/stored.cpp
          responses/built_in_tools.cpp responses/compaction.cpp responses/echo.cpp responses/history.cpp
          responses/reply.cpp responses/request.cpp responses/tools.cpp
          store/database.cpp store/response_store.cpp store/response_table.cpp
  USES chat
  PRIVATE nlohmann_json::nlohmann_json SQLite::SQLite3)
target_compile_definitions(quire_dialects PRIVATE QUIRE_VERSION="${PROJECT_VERSION}")
