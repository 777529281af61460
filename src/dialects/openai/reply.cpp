#include "dialects/openai/reply.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include <fmt/format.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/interrupts.h"
#include "base/random.h"
#include "base/utf8.h"
#include "dialects/cache_report.h"
#include "dialects/fields/tool_list.h"

namespace quire::openai {
namespace {

/// JSON has no infinity, and this is OpenAI's value for a token that cannot occur.
float finite(float logprob) {
  return std::isfinite(logprob) ? logprob : -9999.0F;
}

std::span<const unsigned char> as_numbers(std::string_view bytes) {
  return {reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()};
}

std::string spell_token(TokenId token, const Tokenizer& tokenizer, bool as_id) {
  return as_id ? fmt::format("token_id:{}", token) : std::string(tokenizer.bytes(token));
}

std::size_t size_as_json(std::span<const TokenId> tokens) {
  std::size_t bytes = 0;
  for (const TokenId token : tokens) bytes += fmt::format_int(token).size() + 1;
  return bytes;
}

/// A call, or in a stream a further piece of one, which has no id or name.
struct PendingCall {
  int index = 0;
  std::string id;
  std::string name;
  std::string arguments;
};

/// What a choice has gained since it was last written. Lists are kept as the JSON inside their brackets, so that the
/// work of a long reply is spread over its tokens.
struct Pending {
  std::string text;
  std::string reasoning;
  std::vector<PendingCall> calls;
  std::size_t event_bytes = 0;  ///< Of those three.
  JsonWriter token_ids;
  std::array<JsonWriter, 4> logprobs;  ///< The lists of its `logprobs` object.
  std::optional<std::string_view> finish;

  /// `call_count` counts the calls that the choice has begun.
  void add(const ReplyEvent& event, int& call_count) {
    using Kind = ReplyEvent::Kind;
    event_bytes += event.text.size();
    if (event.kind == Kind::content) text += event.text;
    if (event.kind == Kind::reasoning) reasoning += event.text;
    if (event.kind == Kind::call_begin) {
      calls.push_back({call_count++, event.id.empty() ? random_id("call_") : event.id, event.text});
      event_bytes += sizeof(PendingCall);
    }
    if (event.kind == Kind::call_arguments) {
      if (calls.empty()) calls.push_back({call_count - 1});
      calls.back().arguments += event.text;
    }
  }

  std::size_t size() const {
    std::size_t bytes = event_bytes + token_ids.text().size();
    for (const JsonWriter& list : logprobs) bytes += list.text().size();
    return bytes;
  }
};

/// The envelope that chats and completions share. A stream's chunk is a whole reply in small.
class Writer : public ReplyWriter {
 public:
  Writer(ReplyOptions options, std::string_view object)
      : ReplyWriter(options.stream), options_(std::move(options)), object_(object) {}

  void add(const Delta& delta, std::string& out) final {
    Pending& pending = pending_[delta.choice];
    const std::size_t before = pending.size();
    for (const ReplyEvent& event : with_custom_inputs(delta)) {
      const bool is_custom_input = event.kind == ReplyEvent::Kind::call_arguments && !pending.calls.empty() &&
                                   options_.custom_tools.contains(pending.calls.back().name);
      if (streams() && pending.size() > 0 && !event.text.empty() && !is_custom_input)
        write_chunk(delta.choice, false, out);
      pending.add(event, call_counts_[delta.choice]);
    }
    if (delta.finish) pending.finish = finish_name(delta);
    for (const ReplyToken& token : delta.tokens) {
      if (options().logprobs) add_logprob(token, pending);
      if (options().token_ids && !token.event.in_prompt) pending.token_ids.value(token.event.token);
    }
    if (!streams()) {
      held_bytes_ += pending.size() - before;
    } else if (pending.size() > 0 || pending.finish) {
      write_chunk(delta.choice, false, out);
    }
  }

  void end(std::string& out) final {
    std::string reply = json_object([&](JsonWriter& json) {
      json.reserve(2 * held_bytes_);  // Room that is not written costs nothing, and growing would make a third copy.
      json.splice(opening_.text()).key("choices").array([&] {
        if (streams()) return;
        for (int choice = 0; choice < std::ssize(pending_); ++choice) write_choice(choice, true, json);
      });
      write_usage(json);
      if (streams()) return;
      write_extras(json);
      json.splice(setup().handover);
    });
    if (!streams()) {
      out = std::move(reply);
      return;
    }
    if (options().include_usage) write_event(reply, out);
    write_event("[DONE]", out);
  }

  void heartbeat(std::string& out) final { out += ": keep-alive\n\n"; }

  void fail(const Failure& failure, std::string& out) final {
    write_event(error_body(failure), out);
    write_event("[DONE]", out);
  }

  std::size_t held_bytes() const final { return held_bytes_; }

 protected:
  virtual void add_logprob(const ReplyToken& token, Pending& pending) const = 0;
  virtual void write_logprobs(const Pending& pending, JsonWriter& json) const = 0;

  /// The members of a choice that hold its text. `first` is set the first time that the choice is written.
  virtual void write_text(int choice, const Pending& pending, bool first, JsonWriter& json) const = 0;

  /// Members beside `choices`, in a whole reply or a stream's first chunk.
  virtual void write_extras(JsonWriter& /*json*/) const {}

  virtual bool shows_prompt_ids(int /*choice*/) const { return options().token_ids; }

  const ReplyOptions& options() const { return options_; }

  void write_prompt_ids(int choice, JsonWriter& json) const {
    if (shows_prompt_ids(choice)) json.key("prompt_token_ids").array_of(generation().prompt_of(choice));
  }

  static void write_list(std::string_view name, const JsonWriter& items, JsonWriter& json) {
    json.key(name).array([&] { json.splice(items.text()); });
  }

 private:
  /// A custom tool's text is inside JSON, so its call is held back until that can be decoded.
  const ReplyEvents& with_custom_inputs(const Delta& delta) {
    using Kind = ReplyEvent::Kind;
    if (options_.custom_tools.empty()) return delta.events;
    decoded_.clear();
    std::optional<std::pair<ReplyEvent, std::string>>& call = custom_calls_[delta.choice];
    const auto release = [&] {
      if (!call) return;
      decoded_.push_back(call->first);
      decoded_.push_back({Kind::call_arguments, custom_input(call->second)});
      call.reset();
    };
    for (const ReplyEvent& event : delta.events) {
      if (event.kind != Kind::call_arguments) release();
      if (event.kind == Kind::call_begin && options_.custom_tools.contains(event.text)) {
        call = {event, ""};
      } else if (call) {
        call->second += event.text;
      } else {
        decoded_.push_back(event);
      }
    }
    if (delta.finish) release();
    return decoded_;
  }

  void write_opening(std::string& out) final {
    opening_.member("id", setup().id).member("object", object_);
    opening_.member("created", system_clock().unix_time()).member("model", setup().model);
    opening_.member("system_fingerprint", setup().fingerprint).key("seed").splice(options_.seed);
    pending_.resize(generation().choice_count());
    call_counts_.resize(pending_.size());
    for (int choice = 0; choice < std::ssize(pending_); ++choice) {
      check_interrupts();
      if (streams()) write_chunk(choice, true, out);
      if (!streams() && shows_prompt_ids(choice)) held_bytes_ += size_as_json(generation().prompt_of(choice));
    }
  }

  static void write_event(std::string_view data, std::string& out) { out.append("data: ").append(data).append("\n\n"); }

  void write_chunk(int choice, bool first, std::string& out) {
    const bool is_last = pending_[choice].finish.has_value();
    const std::string chunk = json_object([&](JsonWriter& json) {
      json.splice(opening_.text()).key("choices").array([&] { write_choice(choice, first, json); });
      if (options().include_usage) json.member("usage", nullptr);
      if (first && choice == 0) write_extras(json);
      if (is_last) json.splice(setup().handover);
    });
    write_event(chunk, out);
  }

  void write_choice(int choice, bool first, JsonWriter& json) {
    const Pending pending = std::exchange(pending_[choice], {});
    json.object([&] {
      json.member("index", choice);
      write_text(choice, pending, first, json);
      json.key("logprobs");
      options().logprobs ? json.object([&] { write_logprobs(pending, json); }) : json.value(nullptr);
      json.member("finish_reason", pending.finish);
      if (options().token_ids) write_list("token_ids", pending.token_ids, json);
    });
  }

  void write_usage(JsonWriter& json) const {
    const Usage usage = generation().usage();
    json.key("usage").object([&] {
      json.member("prompt_tokens", usage.prompt_tokens).member("completion_tokens", usage.generated_tokens);
      json.member("total_tokens", usage.prompt_tokens + usage.generated_tokens);
      json.key("prompt_tokens_details").object([&] {
        write_cache_miss(usage.cache_miss, json.member("cached_tokens", usage.cached_tokens));
        write_unseen_tokens(usage, json);
      });
      json.key("completion_tokens_details").object([&] { json.member("reasoning_tokens", usage.reasoning_tokens); });
    });
  }

  ReplyOptions options_;
  std::string_view object_;
  JsonWriter opening_;  ///< The members that every chunk starts with.
  std::vector<Pending> pending_;
  std::vector<int> call_counts_;
  std::map<int, std::optional<std::pair<ReplyEvent, std::string>>> custom_calls_;  ///< By choice, with their arguments.
  ReplyEvents decoded_;
  std::size_t held_bytes_ = 0;
};

class ChatWriter final : public Writer {
 public:
  using Writer::Writer;

 private:
  void add_logprob(const ReplyToken& token, Pending& pending) const override {
    write_logprob(token.event, generation().tokenizer(), options().tokens_as_ids, pending.logprobs[0]);
  }

  void write_logprobs(const Pending& pending, JsonWriter& json) const override {
    write_list("content", pending.logprobs[0], json);
    json.member("refusal", nullptr);
  }

  void write_text(int /*choice*/, const Pending& pending, bool first, JsonWriter& json) const override {
    json.key(streams() ? "delta" : "message").object([&] {
      if (first) json.member("role", "assistant");
      if (first && pending.text.empty() && !pending.calls.empty()) {
        json.member("content", nullptr);
      } else if (first || !pending.text.empty() || (pending.event_bytes == 0 && !pending.finish)) {
        json.member("content", pending.text);
      }
      if (first) json.member("refusal", nullptr);
      if (!pending.reasoning.empty()) json.member("reasoning_content", pending.reasoning);
      if (pending.calls.empty()) return;
      json.key("tool_calls").array([&] {
        for (const PendingCall& call : pending.calls) write_call(call, json);
      });
    });
  }

  void write_call(const PendingCall& call, JsonWriter& json) const {
    json.object([&] {
      if (streams()) json.member("index", call.index);
      const bool is_custom = options().custom_tools.contains(call.name);
      const char* type = is_custom ? "custom" : "function";
      if (!call.id.empty()) json.member("id", call.id).member("type", type);
      json.key(type).object([&] {
        if (!call.id.empty()) json.member("name", call.name);
        json.member(is_custom ? "input" : "arguments", call.arguments);
      });
    });
  }

  void write_extras(JsonWriter& json) const override { write_prompt_ids(0, json); }
  bool shows_prompt_ids(int choice) const override { return options().token_ids && choice == 0; }
};

class CompletionWriter final : public Writer {
 public:
  using Writer::Writer;

 private:
  static constexpr std::array kLists{"tokens", "token_logprobs", "top_logprobs", "text_offset"};

  /// Names are keys here, so pieces of characters must not all read U+FFFD.
  std::string name(TokenId token) const {
    std::string spelling = spell_token(token, generation().tokenizer(), options().tokens_as_ids);
    if (utf8::is_valid(spelling)) return spelling;
    return fmt::format("bytes:\\x{:02x}", fmt::join(as_numbers(spelling), "\\x"));
  }

  void add_logprob(const ReplyToken& token, Pending& pending) const override {
    auto& [tokens, logprobs, alternatives, offsets] = pending.logprobs;
    tokens.value(name(token.event.token));
    offsets.value(token.text_offset);
    if (token.scored) {
      logprobs.value(finite(token.event.logprob));
      write_alternatives(token.event, alternatives);
    } else {
      logprobs.value(nullptr);
      alternatives.value(nullptr);
    }
  }

  /// The likeliest tokens and the chosen one. Of two with one name, the likelier stays.
  void write_alternatives(const TokenEvent& event, JsonWriter& json) const {
    std::vector<std::string> written;
    const auto write = [&](TokenId token, float logprob) {
      std::string key = name(token);
      if (std::ranges::find(written, key) != written.end()) return;
      json.member(written.emplace_back(std::move(key)), finite(logprob));
    };
    json.object([&] {
      for (const TokenLogprob& other : event.top) write(other.token, other.logprob);
      write(event.token, event.logprob);
    });
  }

  void write_logprobs(const Pending& pending, JsonWriter& json) const override {
    for (std::size_t list = 0; list < kLists.size(); ++list) write_list(kLists[list], pending.logprobs[list], json);
  }

  void write_text(int choice, const Pending& pending, bool first, JsonWriter& json) const override {
    json.member("text", pending.text);
    if (first) write_prompt_ids(choice, json);
  }
};

std::string_view error_type(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

}  // namespace

std::unique_ptr<ReplyWriter> chat_writer(ReplyOptions options) {
  const char* object = options.stream ? "chat.completion.chunk" : "chat.completion";
  return std::make_unique<ChatWriter>(std::move(options), object);
}

std::unique_ptr<ReplyWriter> completion_writer(ReplyOptions options) {
  return std::make_unique<CompletionWriter>(std::move(options), "text_completion");
}

void write_logprob(const TokenEvent& event, const Tokenizer& tokenizer, bool tokens_as_ids, JsonWriter& json) {
  const auto describe = [&](TokenId token, float logprob) {
    json.member("token", spell_token(token, tokenizer, tokens_as_ids)).member("logprob", finite(logprob));
    json.key("bytes").array_of(as_numbers(tokenizer.bytes(token)));
  };
  json.object([&] {
    describe(event.token, event.logprob);
    json.key("top_logprobs").array([&] {
      for (const TokenLogprob& other : event.top) json.object([&] { describe(other.token, other.logprob); });
    });
  });
}

std::string error_body(const Failure& failure) {
  const auto or_null = [](std::string_view text) { return text.empty() ? std::nullopt : std::optional(text); };
  return json_object([&](JsonWriter& json) {
    json.key("error").object([&] {
      json.member("message", failure.message).member("type", error_type(failure.status));
      json.member("param", or_null(failure.field)).member("code", or_null(failure.code));
    });
  });
}

std::string_view finish_name(const Delta& last) {
  switch (*last.finish) {
    case FinishReason::stop:
      return last.calls_tools ? "tool_calls" : "stop";
    case FinishReason::length:
      return "length";
    case FinishReason::cancelled:
      return "abort";
    case FinishReason::failed:
    case FinishReason::lost:
    case FinishReason::stuck:
    case FinishReason::read_failed:
      return "error";
  }
  panic("unknown reason to finish");
}

}  // namespace quire::openai
