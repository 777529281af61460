#include "dialects/ollama/reply.h"

#include <fmt/chrono.h>

#include "base/random.h"
#include "dialects/openai/reply.h"

namespace quire::ollama {
namespace {

/// What a reply has gained since its last line.
struct Unsent {
  std::size_t size() const { return text.size() + thinking.size() + calls.text().size(); }

  std::string text;
  std::string thinking;
  JsonWriter calls;
  JsonWriter logprobs;
};

/// The members that every line starts with.
void write_line_start(bool is_chat, std::string_view model, const Unsent& unsent, JsonWriter& json) {
  json.member("model", model).member("created_at", fmt::format("{:%FT%T}Z", fmt::gmtime(system_clock().unix_time())));
  const auto write_texts = [&](std::string_view name) {
    json.member(name, unsent.text);
    if (!unsent.thinking.empty()) json.member("thinking", unsent.thinking);
    if (!unsent.calls.text().empty()) json.key("tool_calls").array([&] { json.splice(unsent.calls.text()); });
  };
  if (is_chat) {
    json.key("message").object([&] {
      json.member("role", "assistant");
      write_texts("content");
    });
  } else {
    write_texts("response");
  }
  if (!unsent.logprobs.text().empty()) json.key("logprobs").array([&] { json.splice(unsent.logprobs.text()); });
}

/// A stream is one JSON object on each line, and a whole reply is its last line with all the text.
class LineWriter final : public ReplyWriter {
 public:
  explicit LineWriter(ReplyOptions options) : ReplyWriter(options.stream), options_(options) {}

  void add(const Delta& delta, std::string& out) override {
    timing_.note_delta();
    for (const ReplyEvent& event : delta.events) add_event(event);
    for (const ReplyToken& token : delta.tokens) {
      if (!options_.logprobs || token.event.ends_reply) continue;
      openai::write_logprob(token.event, generation().tokenizer(), false, unsent_.logprobs);
    }
    finish_ = delta.finish.value_or(finish_);
    if (streams() && unsent_.size() > 0) heartbeat(out);
  }

  void end(std::string& out) override {
    const Usage usage = generation().usage();
    write_line(out, [&](JsonWriter& json) {
      json.member("done", true);
      json.member("done_reason", finish_ == FinishReason::stop     ? "stop"
                                 : finish_ == FinishReason::length ? "length"
                                                                   : "abort");
      json.member("total_duration", (system_clock().elapsed() - setup().received).count());
      json.member("load_duration", setup().waited_for_model.count());
      json.member("prompt_eval_count", usage.prompt_tokens).member("prompt_eval_cached_count", usage.cached_tokens);
      json.member("prompt_eval_duration", timing_.prompting().count());
      json.member("eval_count", usage.generated_tokens).member("eval_duration", timing_.generating().count());
    });
  }

  void heartbeat(std::string& out) override {
    write_line(out, [](JsonWriter& json) { json.member("done", false); });
  }

  void fail(const Failure& failure, std::string& out) override { out += error_body(failure) + '\n'; }

  std::size_t held_bytes() const override {
    return unsent_.size() + unsent_.logprobs.text().size() + arguments_.size();
  }

 private:
  /// Arguments are an object here, so a call is written only once it is whole.
  void add_event(const ReplyEvent& event) {
    using Kind = ReplyEvent::Kind;
    if (event.kind == Kind::content) unsent_.text += event.text;
    if (event.kind == Kind::reasoning) unsent_.thinking += event.text;
    if (event.kind == Kind::call_begin) {
      call_ = event;
      arguments_.clear();
    }
    if (event.kind == Kind::call_arguments) arguments_ += event.text;
    if (event.kind != Kind::call_end) return;
    JsonWriter& json = unsent_.calls;
    json.object([&] {
      json.member("id", call_.id.empty() ? random_id("call_") : call_.id).key("function").object([&] {
        // A model may have put line breaks between the arguments, and those would end the stream's line.
        std::erase_if(arguments_, [](char letter) { return letter == '\n' || letter == '\r'; });
        json.member("index", call_count_++)
            .member("name", call_.text)
            .key("arguments")
            .splice(std::exchange(arguments_, {}));
      });
    });
  }

  void write_line(std::string& out, const auto& fill) {
    out += json_object([&](JsonWriter& json) {
      write_line_start(options_.is_chat, setup().model, std::exchange(unsent_, {}), json);
      fill(json);
    });
    if (streams()) out += '\n';
  }

  ReplyOptions options_;
  ReplyTiming timing_;
  Unsent unsent_;
  ReplyEvent call_;
  std::string arguments_;
  int call_count_ = 0;
  FinishReason finish_ = FinishReason::stop;
};

}  // namespace

std::unique_ptr<ReplyWriter> reply_writer(ReplyOptions options) {
  return std::make_unique<LineWriter>(options);
}

std::string loaded_reply(bool is_chat, std::string_view model) {
  return json_object([&](JsonWriter& json) {
    write_line_start(is_chat, model, {}, json);
    json.member("done", true).member("done_reason", "load");
  });
}

std::string error_body(const Failure& failure) {
  return json_object([&](JsonWriter& json) { json.member("error", failure.message); });
}

}  // namespace quire::ollama
