#pragma once

#include <string>
#include <variant>
#include <vector>

#include "dialects/endpoints.h"
#include "dialects/fields/field.h"
#include "dialects/openai/reply.h"

// Chat completions and completions. These throw Error(bad_request), naming the field.

namespace quire::openai {

struct CompletionRequest {
  using TextOrTokens = std::variant<std::string, std::vector<TokenId>>;

  std::vector<TextOrTokens> prompts;
  bool add_special_tokens = true;
  GenerationOptions generation;
  ReplyOptions reply;
};

Conversation read_conversation(const Field& body);
ChatRequest read_chat_request(const Field& body, const Sampling& defaults);
CompletionRequest read_completion_request(const Field& body, const Sampling& defaults);

}  // namespace quire::openai
