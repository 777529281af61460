#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/misses/cache_miss.h"
#include "engine/engine.h"
#include "text/reply/event.h"
#include "text/reply/reader.h"
#include "text/reply/spec.h"
#include "text/reply/value_checks.h"

namespace quire {

class MissFinder;

struct Prompt {
  std::vector<TokenId> tokens;
  ChatOffsets chat;
  std::string echo;  ///< Its text, if it is to be echoed.
  std::vector<std::shared_ptr<const Image>> images;
  std::vector<TokenIndex> image_starts;
};

struct GenerationOptions {
  EngineRequest request;  ///< For every choice, but for its prompt and its stream of random numbers.
  int choices = 1;        ///< For each prompt.
  ReplyTextOptions text;
  ReplySpec reply;
  bool echo = false;  ///< Each choice starts with its prompt, scored if there are logprobs.
  bool include_reasoning = true;
  std::shared_ptr<MissFinder> miss_finder;  ///< For the first prompt, or none.
};

struct ReplyToken {
  TokenEvent event;
  bool scored = true;           ///< False for a prompt's first token, which nothing predicts.
  std::size_t text_offset = 0;  ///< Characters of the choice's text before it. Kept only with logprobs.
};

/// What one choice gained: a stretch of its echoed prompt, one generated token, or its end. Text can lag behind its
/// tokens, while it may be the start of a character, a marker or a stop string.
struct Delta {
  int choice = 0;  ///< Counted through all prompts.
  ReplyEvents events;
  std::vector<ReplyToken> tokens;
  std::optional<FinishReason> finish;

  /// With `finish`.
  bool calls_tools = false;    ///< The reply ended by itself, and waits for the results of its calls.
  bool fills_context = false;  ///< That ended it, before its own ceiling on tokens did.
  std::optional<std::string> stop_string;
  std::string failure;  ///< As a StreamUpdate's.

  std::vector<FinishedValue> unchecked;  ///< Values that end here. They must pass before this is shown.
};

struct Usage {
  std::int64_t prompt_tokens = 0;  ///< Each prompt once, however many choices it has.
  std::int64_t cached_tokens = 0;  ///< Those that none of its choices computed.
  std::int64_t generated_tokens = 0;
  std::int64_t reasoning_tokens = 0;  ///< A part of those.

  std::optional<CacheMiss> cache_miss;  ///< Of the first prompt.
  std::optional<std::int64_t>
      unseen_tokens;  ///< With a bound: those of the prompts that the first new token did not see.
};

/// The sequences of one API request, as one stream of events in no dialect. Destroying it cancels them.
class Generation {
 public:
  /// Throws as Engine::submit does. `wake` is called, on any thread, when `poll` may have something.
  Generation(Engine& engine, std::vector<Prompt> prompts, GenerationOptions options, std::function<void()> wake);
  ~Generation();

  /// Takes a bounded amount of what is there, without waiting.
  std::vector<Delta> poll();

  bool done() const { return open_ == 0; }
  Usage usage() const;
  int choice_count() const;
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::vector<TokenId>& prompt_of(int choice) const { return prompts_[choice / options_.choices].tokens; }

  /// The memory that tokens can take while they wait for `poll`.
  std::size_t most_unread_bytes() const { return most_unread_bytes_; }

  /// Each open choice then ends as `cancelled`. Any thread may call this.
  void cancel() const;

 private:
  class Choice;

  const Tokenizer& tokenizer_;
  KvBound bound_;
  std::vector<Prompt> prompts_;
  GenerationOptions options_;
  std::function<void()> wake_;
  std::vector<std::vector<std::size_t>> echo_offsets_;  ///< For each prompt, where in its text each token starts.
  std::size_t most_unread_bytes_ = 0;
  std::vector<Choice> choices_;
  std::size_t next_ = 0;  ///< The choice to poll first.
  int open_ = 0;
};

}  // namespace quire
