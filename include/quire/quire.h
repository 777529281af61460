#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "quire/options.h"

// Quire as a library. Text is UTF-8. Every failure is a std::runtime_error whose message names the cause.
// docs/guides/library.md has more.

#pragma GCC visibility push(default)

namespace quire {

struct ChatMessage {
  std::string role;  ///< system, user or assistant.
  std::string content;
};

/// What is left empty is as the model's publisher set it.
struct ReplySettings {
  std::optional<int> max_tokens;
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<std::uint64_t> seed;  ///< By default a new one. The same seed gives the same reply.
  std::vector<std::string> stop;
  std::string tenant;   ///< Tenants get fair shares, and never share cached state.
  std::string adapter;  ///< The name of one of `EngineOptions::adapters`.
};

/// What a reply has gained, in valid UTF-8.
struct ReplyPiece {
  std::string text;
  std::string thinking;
};

struct ReplySummary {
  enum class End { stop, length, cancelled };

  std::optional<End> end;  ///< Once the reply has been read to it.
  std::int64_t prompt_tokens = 0;
  std::int64_t cached_tokens = 0;  ///< Those of them that were not computed.
  std::int64_t generated_tokens = 0;
};

/// A reply that is being generated, whether or not it is being read. Destroying it cancels it. It keeps its model
/// loaded. One thread reads it at a time, and any may cancel it.
class ReplyStream {
 public:
  ReplyStream(ReplyStream&& other) noexcept;
  ReplyStream& operator=(ReplyStream&& other) noexcept;
  ~ReplyStream();

  /// Waits for more. Gives nothing after the end.
  std::optional<ReplyPiece> next();

  void cancel() const;
  ReplySummary summary() const;

 private:
  friend class Llm;
  struct Parts;

  explicit ReplyStream(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

/// A whole reply, an error, or one event of a stream.
struct Event {
  int status = 200;  ///< As HTTP's. An error may also end a stream.
  std::string name;  ///< That of a server-sent event, if it has one.
  std::string data;  ///< JSON.
};

/// A request in one of the server's dialects. Destroying it cancels it. It keeps its model loaded. Any thread may use
/// it.
class EventStream {
 public:
  EventStream(EventStream&& other) noexcept;
  EventStream& operator=(EventStream&& other) noexcept;
  ~EventStream();

  /// Waits for the next. Gives nothing after the last.
  std::optional<Event> next();

  void cancel() const;

 private:
  friend class Llm;
  struct Parts;

  explicit EventStream(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

/// A loaded model. Any thread may use it, and all its replies are batched together. Copies share it.
class Llm {
 public:
  /// `model` is a folder, a GGUF file, or a Hugging Face name, which is downloaded if need be.
  explicit Llm(const std::string& model, const EngineOptions& options = {});

  /// The assistant's next message. A control token that a message spells stays text.
  ReplyStream chat(const std::vector<ChatMessage>& messages, const ReplySettings& settings = {}) const;

  /// Goes on from a text, without the chat template.
  ReplyStream complete(const std::string& text, const ReplySettings& settings = {}) const;

  /// What the server would answer, such as to POST /v1/chat/completions: tools, schemas, images, logprobs and
  /// embeddings come this way. A bad request gives an event with the error.
  EventStream send(const std::string& method, const std::string& path, const std::string& body = {}) const;

 private:
  struct Parts;

  std::shared_ptr<Parts> parts_;
};

}  // namespace quire

#pragma GCC visibility pop
