#include "base/bell.h"
#include "base/random.h"
#include "base/utf8.h"
#include "chat/generation.h"
#include "chat/prompt_builder.h"
#include "formats/hub.h"
#include "quire/quire.h"

namespace quire {
namespace {

Role role_named(const std::string& name) {
  if (name == "system") return Role::system;
  if (name == "user") return Role::user;
  if (name == "assistant") return Role::assistant;
  fail_field("role", "must be system, user or assistant, not \"{:.64}\"", name);
}

GenerationOptions options_for(const ReplySettings& settings, const EngineInfo& info) {
  GenerationOptions options;
  options.request.sampling = default_sampling({settings.temperature, settings.top_p}, info.generation);
  options.request.sampling.seed = settings.seed ? *settings.seed : random_bits();
  options.request.max_tokens = settings.max_tokens;
  options.request.tenant = settings.tenant;
  for (const std::string& stop : settings.stop) utf8::require_valid("a stop string", stop);
  std::vector<std::string> stops = settings.stop;
  std::erase(stops, "");
  options.text.stop = std::move(stops);
  return options;
}

}  // namespace

struct Llm::Parts {
  Parts(const std::filesystem::path& path, const EngineOptions& options)
      : engine(path, options), prompter(engine.tokenizer(), ChatFormat::load(path, {})) {}

  Engine engine;
  Prompter prompter;
};

struct ReplyStream::Parts {
  Parts(std::shared_ptr<Engine> loaded, Prompt prompt, GenerationOptions options)
      : engine(std::move(loaded)),
        generation(*engine, {std::move(prompt)}, std::move(options), [this] { bell.ring(); }) {}

  std::shared_ptr<Engine> engine;
  Bell bell;
  Generation generation;
  std::optional<ReplySummary::End> end;
};

Llm::Llm(const std::string& model, const EngineOptions& options)
    : parts_(std::make_shared<Parts>(fetch_model(model), options)) {}

ReplyStream Llm::chat(const std::vector<ChatMessage>& messages, const ReplySettings& settings) const {
  if (messages.empty()) fail_field("messages", "must hold at least one message");
  Conversation conversation;
  for (const auto& [role, content] : messages) {
    utf8::require_valid("a message", content);
    conversation.messages.push_back({role_named(role), content});
  }
  GenerationOptions options = options_for(settings, parts_->engine.info());
  Prompt prompt = parts_->prompter.prepare(conversation).open(options);
  return ReplyStream(std::make_unique<ReplyStream::Parts>(std::shared_ptr<Engine>(parts_, &parts_->engine),
                                                          std::move(prompt), std::move(options)));
}

ReplyStream Llm::complete(const std::string& text, const ReplySettings& settings) const {
  utf8::require_valid("the text", text);
  GenerationOptions options = options_for(settings, parts_->engine.info());
  options.text.continues_text = true;
  return ReplyStream(std::make_unique<ReplyStream::Parts>(std::shared_ptr<Engine>(parts_, &parts_->engine),
                                                          Prompt{parts_->prompter.encode(text, true)},
                                                          std::move(options)));
}

ReplyStream::ReplyStream(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
ReplyStream::ReplyStream(ReplyStream&& other) noexcept = default;
ReplyStream& ReplyStream::operator=(ReplyStream&& other) noexcept = default;
ReplyStream::~ReplyStream() = default;

std::optional<ReplyPiece> ReplyStream::next() {
  ReplyPiece piece;
  while (!parts_->generation.done() && piece.text.empty() && piece.thinking.empty()) {
    parts_->bell.wait();
    for (const Delta& delta : parts_->generation.poll()) {
      for (const ReplyEvent& event : delta.events) {
        (event.kind == ReplyEvent::Kind::reasoning ? piece.thinking : piece.text) += event.text;
      }
      if (!delta.finish) continue;
      require_success(*delta.finish);
      parts_->end = delta.finish == FinishReason::stop     ? ReplySummary::End::stop
                    : delta.finish == FinishReason::length ? ReplySummary::End::length
                                                           : ReplySummary::End::cancelled;
    }
  }
  return piece.text.empty() && piece.thinking.empty() ? std::nullopt : std::optional(piece);
}

void ReplyStream::cancel() const {
  parts_->generation.cancel();
}

ReplySummary ReplyStream::summary() const {
  const Usage usage = parts_->generation.usage();
  return {parts_->end, usage.prompt_tokens, usage.cached_tokens, usage.generated_tokens};
}

}  // namespace quire
