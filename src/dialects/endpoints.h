#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "chat/chat_model.h"
#include "chat/pooled_texts.h"
#include "dialects/fields/field.h"
#include "dialects/reply_writer.h"
#include "dialects/store/response_store.h"

namespace quire {

struct TokenizedPrompt {
  const std::vector<TokenId>& tokens;
  const Engine& engine;
  std::size_t max_reply_size;
  const std::string& model;
};

struct PooledReply {
  std::vector<std::vector<float>>& outputs;  ///< An embedding or a logit for each text.
  Usage usage;
  ReplySetup setup;
  const EngineInfo& info;
};

/// What reading a request needs beside its body.
struct ReadContext {
  Sampling sampling;  ///< For what it leaves out.
  std::string tenant;
  ResponseStore* store = nullptr;
  bool open_responses = false;  ///< Where that standard and OpenAI differ, it counts.
};

/// All that a request's body says.
struct ParsedRequest {
  std::optional<Conversation> conversation;
  GenerationOptions generation;
  std::unique_ptr<ReplyWriter> writer;
  std::vector<RawPrompt> raw_prompts;  ///< In place of a conversation.

  /// In place of a writer, for a request that generates nothing: the whole reply, from its prompt if it has one. May
  /// throw Error.
  std::function<std::string(const TokenizedPrompt&)> write_tokens;

  /// In place of all that, for a model that embeds or reranks.
  std::optional<PooledTexts> pooled;
  std::function<std::string(const PooledReply&)> write_pooled;

  std::string prediction;  ///< What the client expects the reply to be like.
  bool wants_fingerprint = false;

  /// With these, the conversation or the prompt is to be pinned, and nothing is generated.
  std::string pin_name;
  std::string pin_body;
};

/// One kind of request of a dialect.
struct Endpoint {
  /// Nothing reads the body after this. Throws Error(bad_request), naming the field.
  ParsedRequest (*read)(const Field& body, const ReadContext& context);

  std::string_view id_prefix = "req-";
  std::string_view prompt_field = "prompt";  ///< Its name for what the layers below call "prompt" or "messages".
  Vendor vendor = Vendor::openai;
  LengthCheck check_length = require_within_context;
  Task task = Task::generate;
  std::string_view stream_type = "text/event-stream; charset=utf-8";
};

struct EndpointPath {
  std::string_view path;
  const Endpoint* endpoint;
};

/// Where each of the endpoints below is found. All take POST.
std::span<const EndpointPath> endpoint_paths();

namespace openai {
extern const Endpoint kChatCompletions, kCompletions;
extern const Endpoint kTokenize, kDetokenize;  ///< vLLM's additions.
extern const Endpoint kPins;                   ///< Quire's.
}  // namespace openai

namespace anthropic {
extern const Endpoint kMessages, kCountTokens;
}

namespace responses {
extern const Endpoint kResponses, kInputTokens, kCompact;
}

namespace pooling {
extern const Endpoint kEmbeddings, kRerank;
}

namespace infill {
extern const Endpoint kInfill;
}

namespace ollama {
extern const Endpoint kChat, kGenerate, kEmbed, kEmbedOne;
}

}  // namespace quire
