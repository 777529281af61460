#include <mutex>

#include "base/random.h"
#include "base/utf8.h"
#include "base/wakeup.h"
#include "chat/chat_model.h"
#include "dialects/pipeline/local_client.h"
#include "engine/setup/preflight.h"
#include "quire/quire.h"

namespace quire {
namespace {

Role role_named(const std::string& name) {
  if (name == "system") return Role::system;
  if (name == "user") return Role::user;
  if (name == "assistant") return Role::assistant;
  fail_field("role", "must be system, user or assistant, not \"{:.64}\"", name);
}

GenerationOptions options_for(const ReplySettings& settings, Sampling sampling) {
  sampling.temperature = settings.temperature.value_or(sampling.temperature);
  sampling.top_p = settings.top_p.value_or(sampling.top_p);
  sampling.seed = settings.seed ? *settings.seed : random_bits();
  GenerationOptions options{.request = {.sampling = std::move(sampling)}};
  options.request.max_tokens = settings.max_tokens;
  options.request.tenant = settings.tenant;
  options.request.adapter = settings.adapter;
  for (const std::string& stop : settings.stop) utf8::require_valid("a stop string", stop);
  std::vector<std::string> stops = settings.stop;
  std::erase(stops, "");
  options.text.stop = std::move(stops);
  return options;
}

}  // namespace

struct Llm::Parts {
  Parts(const std::string& name, const std::filesystem::path& path, const EngineOptions& options)
      : models(name, std::make_unique<ChatModel>(path, options, ChatFormat::load(path, {}))) {
    pipeline.store_beside(options.tiers);
  }

  ModelRegistry models;
  ChatModel& model = models.observe().front()->model();  ///< The only one stays loaded.
  PipelineOptions pipeline;
  std::once_flag client_is_made;
  std::optional<LocalClient> client;
};

struct EventStream::Parts {
  Parts(std::shared_ptr<void> loaded, std::shared_ptr<LocalExchange> open)
      : owner(std::move(loaded)), exchange(std::move(open)) {}
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts() { exchange->abandon(); }

  std::shared_ptr<void> owner;
  std::shared_ptr<LocalExchange> exchange;
};

struct ReplyStream::Parts {
  Parts(std::shared_ptr<ChatModel> loaded, Prompt prompt, GenerationOptions options)
      : model(std::move(loaded)),
        generation(model->engine, {std::move(prompt)}, std::move(options), [this] { wakeup.notify(); }) {}

  std::shared_ptr<ChatModel> model;
  Wakeup wakeup;
  Generation generation;
  std::optional<ReplySummary::End> end;
};

Llm::Llm(const std::string& model, const EngineOptions& options)
    : parts_(std::make_shared<Parts>(model, fetch_model(model, preflight_hooks(options, Intent::run)), options)) {}

ReplyStream Llm::chat(const std::vector<ChatMessage>& messages, const ReplySettings& settings) const {
  if (messages.empty()) fail_field("messages", "must hold at least one message");
  Conversation conversation;
  for (const auto& [role, content] : messages) {
    utf8::require_valid("a message", content);
    conversation.messages.push_back({role_named(role), content});
  }
  GenerationOptions options = options_for(settings, parts_->model.default_sampling);
  Prompt prompt = parts_->model.build_prompt(conversation, {}, options);
  return ReplyStream(std::make_unique<ReplyStream::Parts>(std::shared_ptr<ChatModel>(parts_, &parts_->model),
                                                          std::move(prompt), std::move(options)));
}

ReplyStream Llm::complete(const std::string& text, const ReplySettings& settings) const {
  utf8::require_valid("the text", text);
  GenerationOptions options = options_for(settings, parts_->model.default_sampling);
  Prompt prompt = parts_->model.build_prompt({text}, options);
  return ReplyStream(std::make_unique<ReplyStream::Parts>(std::shared_ptr<ChatModel>(parts_, &parts_->model),
                                                          std::move(prompt), std::move(options)));
}

EventStream Llm::send(const std::string& method, const std::string& path, const std::string& body) const {
  std::call_once(parts_->client_is_made, [this] { parts_->client.emplace(parts_->models, parts_->pipeline); });
  return EventStream(std::make_unique<EventStream::Parts>(parts_, parts_->client->send(method, path, body)));
}

EventStream::EventStream(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
EventStream::EventStream(EventStream&& other) noexcept = default;
EventStream& EventStream::operator=(EventStream&& other) noexcept = default;
EventStream::~EventStream() = default;

std::optional<Event> EventStream::next() {
  std::optional<LocalEvent> event = parts_->exchange->read();
  if (!event) return std::nullopt;
  return Event{event->status, std::move(event->name), std::move(event->data)};
}

void EventStream::cancel() const {
  parts_->exchange->cancel();
}

ReplyStream::ReplyStream(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
ReplyStream::ReplyStream(ReplyStream&& other) noexcept = default;
ReplyStream& ReplyStream::operator=(ReplyStream&& other) noexcept = default;
ReplyStream::~ReplyStream() = default;

std::optional<ReplyPiece> ReplyStream::next() {
  ReplyPiece piece;
  while (!parts_->generation.done() && piece.text.empty() && piece.thinking.empty()) {
    parts_->wakeup.wait();
    for (const Delta& delta : parts_->generation.poll()) {
      for (const ReplyEvent& event : delta.events) {
        (event.kind == ReplyEvent::Kind::reasoning ? piece.thinking : piece.text) += event.text;
      }
      if (!delta.finish) continue;
      require_success(*delta.finish, delta.failure);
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
