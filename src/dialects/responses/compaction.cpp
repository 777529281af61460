#include "dialects/responses/compaction.h"

#include "base/base64.h"
#include "base/random.h"
#include "base/utf8.h"
#include "dialects/responses/history.h"
#include "dialects/responses/reply.h"

namespace quire::responses {
namespace {

/// Clients keep the item, so its content has a version. It is opaque to them, but not secret.
constexpr std::string_view kSummaryFormat = "quire-summary-1:";

constexpr std::string_view kSummaryRequest =
    "Summarise this conversation for an assistant who will carry it on and cannot see it. Give the goal, what has been "
    "done and found, the names and figures that still matter, and what is left to do. Write only the summary.";

/// Only its text is kept.
void write_kept_message(const Field& item, JsonWriter& json) {
  json.object([&] {
    json.member("type", "message").member("id", random_id("msg_")).member("status", "completed");
    json.member("role", item["role"].string()).key("content").array([&] {
      for (const Field& part : item["content"].parts()) {
        const Field text = part.is_string() ? part : part["text"];
        if (text) json.object([&] { json.member("type", "input_text").member("text", text.string()); });
      }
    });
  });
}

class CompactionWriter final : public ReplyWriter {
 public:
  explicit CompactionWriter(std::string kept) : ReplyWriter(false), kept_(std::move(kept)) {}

  void add(const Delta& delta, std::string& /*out*/) override {
    if (delta.finish == FinishReason::cancelled) quire::fail(ErrorKind::unavailable, "the compaction was cancelled");
    for (const ReplyEvent& event : delta.events) {
      if (event.kind == ReplyEvent::Kind::content) summary_ += event.text;
    }
  }

  void end(std::string& out) override {
    const std::string content = std::string(kSummaryFormat) + to_base64(std::as_bytes(std::span(summary_)));
    out = json_object([&](JsonWriter& json) {
      json.member("id", setup().id)
          .member("object", "response.compaction")
          .member("created_at", system_clock().unix_time());
      json.key("output").array([&] {
        json.splice(kept_).object([&] {
          json.member("type", "compaction").member("id", random_id("cmp_")).member("encrypted_content", content);
        });
      });
      write_usage(generation().usage(), json.key("usage"));
    });
  }

  void heartbeat(std::string& /*out*/) override {}
  void fail(const Failure& /*failure*/, std::string& /*out*/) override {}
  std::size_t held_bytes() const override { return kept_.size() + summary_.size(); }

 private:
  std::string kept_;
  std::string summary_;
};

}  // namespace

void ask_for_summary(Conversation& conversation) {
  conversation.messages.push_back({Role::user, std::string(kSummaryRequest)});
  conversation.tool_choice = {ToolChoice::Mode::none};
  conversation.answer_format.reset();
  conversation.thinking.budget = 0;
  conversation.drops_oldest_turns = true;
}

std::unique_ptr<ReplyWriter> compaction_writer(std::span<const Field> items) {
  JsonWriter kept;
  for (const Field& item : items) {
    if (type_of(item) == "message" && item["role"].string() != "assistant") write_kept_message(item, kept);
  }
  return std::make_unique<CompactionWriter>(kept.take());
}

std::string read_summary(const Field& item) {
  const Field content = item["encrypted_content"];
  const std::string_view text = content.string();
  const auto summary =
      text.starts_with(kSummaryFormat) ? from_base64(text.substr(kSummaryFormat.size())) : std::nullopt;
  if (!summary || !utf8::is_valid(*summary)) content.reject("is not from this server's /v1/responses/compact");
  return "A summary of the conversation so far:\n\n" + *summary;
}

}  // namespace quire::responses
