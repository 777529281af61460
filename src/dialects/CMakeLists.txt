quire_layer(dialects
  SOURCES block_writer.cpp failure.cpp
          fields/chat_fields.cpp fields/field.cpp fields/generation_fields.cpp fields/tool_list.cpp
          pipeline/preparation.cpp pipeline/responder.cpp
          anthropic/reply.cpp anthropic/request.cpp
          openai/reply.cpp openai/request.cpp
          responses/reply.cpp responses/request.cpp responses/tools.cpp
  USES chat
  PRIVATE nlohmann_json::nlohmann_json)
