quire_layer(dialects
  SOURCES block_writer.cpp failure.cpp
          fields/common_fields.cpp fields/field.cpp fields/foreign_fields.cpp fields/handover.cpp fields/tool_list.cpp
          anthropic/reply.cpp anthropic/request.cpp
          openai/reply.cpp openai/request.cpp
          responses/reply.cpp responses/request.cpp responses/tools.cpp
  USES chat
  PRIVATE nlohmann_json::nlohmann_json)
