#include "dialects/anthropic/reply.h"

#include <utility>

#include "dialects/block_writer.h"
#include "dialects/cache_report.h"

namespace quire::anthropic {
namespace {

std::string_view error_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 408:
      return "timeout_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    case 503:
      return "overloaded_error";
    default:
      return status >= 500 ? "api_error" : "invalid_request_error";
  }
}

void write_error(const Failure& failure, std::string_view request_id, JsonWriter& json) {
  json.key("error").object([&] { json.member("type", error_type(failure.status)).member("message", failure.message); });
  json.member("request_id", request_id);
}

std::string_view miss_type(const CacheMiss& miss) {
  constexpr std::array kChanges{"system_changed", "tools_changed", "messages_changed", "unavailable"};
  if (miss.reason == CacheMiss::Reason::changed) return kChanges.at(static_cast<std::size_t>(miss.part));
  return miss.reason == CacheMiss::Reason::is_new ? "previous_message_not_found" : "unavailable";
}

/// Anthropic's members, and then Quire's own.
void write_diagnostics(const std::optional<CacheMiss>& miss, JsonWriter& json) {
  json.key("diagnostics");
  !miss ? json.value(nullptr) : json.object([&] {
    json.key("cache_miss_reason").object([&] {
      json.member("type", miss_type(*miss)).member("cache_missed_input_tokens", miss->missed_tokens);
      write_miss_members(*miss, json);
    });
  });
}

class MessageWriter final : public BlockWriter {
 public:
  explicit MessageWriter(bool stream) : BlockWriter(stream, "toolu_") {}

  void add(const Delta& delta, std::string& out) override {
    start(out);
    BlockWriter::add(delta, out);
  }

  void end(std::string& out) override {
    if (!streams()) {
      out = message_json(generation().usage());
      return;
    }
    write_event("message_delta", out, [&](JsonWriter& json) {
      json.key("delta").object([&] { write_stop(json); });
      write_usage(generation().usage(), json);
    });
    write_event("message_stop", out, [](JsonWriter& /*json*/) {});
  }

  void heartbeat(std::string& out) override {
    start(out);
    write_event("ping", out, [](JsonWriter& /*json*/) {});
  }

  void fail(const Failure& failure, std::string& out) override {
    write_event("error", out, [&](JsonWriter& json) { write_error(failure, setup().id, json); });
  }

 private:
  using Kind = ReplyBlock::Kind;

  /// The first event holds the prompt's usage, which is known only with the first token. So it waits for that, or for
  /// the first heartbeat; `message_delta` has the final counts either way.
  void start(std::string& out) {
    if (std::exchange(started_, true)) return;
    Usage usage = generation().usage();
    usage.generated_tokens = usage.reasoning_tokens = 0;
    write_event("message_start", out, [&](JsonWriter& json) { json.key("message").splice(message_json(usage)); });
  }

  void open(const ReplyBlock& block, std::string& out) override {
    write_event("content_block_start", out, [&](JsonWriter& json) {
      json.member("index", block.index).key("content_block").splice(block_json(block, ""));
    });
  }

  void extend(const ReplyBlock& block, std::string_view piece, std::string& out) override {
    if (block.kind == Kind::thoughts) write_delta(block, "thinking_delta", "thinking", piece, out);
    if (block.kind == Kind::text) write_delta(block, "text_delta", "text", piece, out);
    if (block.kind == Kind::call) write_delta(block, "input_json_delta", "partial_json", piece, out);
  }

  std::string close(const ReplyBlock& block, std::string& out) override {
    // Clients send back only thoughts that are signed. Nothing checks the signature, so any text will do.
    const std::string& signature = setup().id;
    if (block.kind == Kind::thoughts) write_delta(block, "signature_delta", "signature", signature, out);
    write_event("content_block_stop", out, [&](JsonWriter& json) { json.member("index", block.index); });
    return block_json(block, signature);
  }

  void write_delta(const ReplyBlock& block, std::string_view type, std::string_view key, std::string_view text,
                   std::string& out) const {
    write_event("content_block_delta", out, [&](JsonWriter& json) {
      json.member("index", block.index).key("delta").object([&] { json.member("type", type).member(key, text); });
    });
  }

  static std::string block_json(const ReplyBlock& block, std::string_view signature) {
    return json_object([&](JsonWriter& json) {
      if (block.kind == Kind::thoughts) {
        json.member("type", "thinking").member("thinking", block.text).member("signature", signature);
      } else if (block.kind == Kind::text) {
        json.member("type", "text").member("text", block.text);
      } else {
        json.member("type", "tool_use").member("id", block.call_id).member("name", block.name);
        json.key("input").splice(block.whole ? std::string_view(block.text) : "{}");
      }
    });
  }

  std::string message_json(const Usage& usage) const {
    return json_object([&](JsonWriter& json) {
      json.member("id", setup().id)
          .member("type", "message")
          .member("role", "assistant")
          .member("model", setup().model);
      json.key("content").array([&] { json.splice(closed_blocks()); });
      write_stop(json);
      write_usage(usage, json);
      if (!streams()) json.splice(setup().handover);
    });
  }

  /// The dialect has no word for a reply that was cancelled.
  std::optional<std::string_view> stop_reason() const {
    if (ending().calls_tools) return "tool_use";
    if (ending().stop_string) return "stop_sequence";
    if (ending().finish == FinishReason::stop) return "end_turn";
    if (ending().fills_context) return "model_context_window_exceeded";
    if (ending().finish == FinishReason::length) return "max_tokens";
    return std::nullopt;
  }

  void write_stop(JsonWriter& json) const {
    json.member("stop_reason", stop_reason());
    json.member("stop_sequence", ending().calls_tools ? std::nullopt : ending().stop_string);
  }

  static void write_usage(const Usage& usage, JsonWriter& json) {
    json.key("usage").object([&] {
      json.member("input_tokens", usage.prompt_tokens - usage.cached_tokens).member("cache_creation_input_tokens", 0);
      json.member("cache_read_input_tokens", usage.cached_tokens).member("output_tokens", usage.generated_tokens);
      json.key("output_tokens_details").object([&] { json.member("thinking_tokens", usage.reasoning_tokens); });
      write_unseen_tokens(usage, json);
    });
    write_diagnostics(usage.cache_miss, json);
  }

  bool started_ = false;
};

}  // namespace

std::unique_ptr<ReplyWriter> message_writer(bool stream) {
  return std::make_unique<MessageWriter>(stream);
}

std::string error_body(const Failure& failure, std::string_view request_id) {
  return json_object([&](JsonWriter& json) { write_error(failure, request_id, json.member("type", "error")); });
}

}  // namespace quire::anthropic
