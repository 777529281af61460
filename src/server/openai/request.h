#pragma once

#include <string>
#include <variant>
#include <vector>

#include "server/conversation.h"
#include "server/field.h"
#include "server/generation.h"
#include "server/openai/reply.h"

// These check types and limits, and throw Error(bad_request) naming the field. The engine checks the ranges of sampling
// settings, token ids and the context.

namespace quire::openai {

struct ChatRequest {
  Conversation conversation;
  GenerationOptions generation;
  ReplyOptions reply;
};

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
