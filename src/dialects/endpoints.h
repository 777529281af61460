#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "chat/chat_model.h"
#include "dialects/fields/field.h"
#include "dialects/reply_writer.h"

namespace quire {

struct TokenizedPrompt {
  const std::vector<TokenId>& tokens;
  const Engine& engine;
  std::size_t max_reply_size;
};

/// All that a request's body says.
struct ParsedRequest {
  std::optional<Conversation> conversation;
  GenerationOptions generation;
  std::unique_ptr<ReplyWriter> writer;
  std::vector<RawPrompt> raw_prompts;  ///< In place of a conversation.

  /// In place of a writer, for a request that generates nothing: the whole reply, from its one prompt. May throw Error.
  std::function<std::string(const TokenizedPrompt&)> write_tokens;
};

/// One kind of request of a dialect.
struct Endpoint {
  /// Nothing reads the body after this. Throws Error(bad_request), naming the field.
  ParsedRequest (*read)(const Field& body, const Sampling& defaults);

  std::string_view id_prefix = "req-";
  std::string_view prompt_field = "prompt";  ///< Its name for what the layers below call "prompt" or "messages".
  Vendor vendor = Vendor::openai;
  LengthCheck check_length = require_within_context;
};

namespace openai {
extern const Endpoint kChatCompletions, kCompletions;
extern const Endpoint kTokenize, kDetokenize;  ///< vLLM's additions.
}  // namespace openai

namespace anthropic {
extern const Endpoint kMessages, kCountTokens;
}

namespace responses {
extern const Endpoint kResponses, kInputTokens;  ///< Without stored state.
}

}  // namespace quire
