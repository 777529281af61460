#include "chat/generation.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/random.h"
#include "chat/misses/miss_finder.h"
#include "chat/text_offsets.h"
#include "engine/channel.h"
#include "text/reply/reader.h"

namespace quire {
namespace {

/// Each choice holds a copy of its prompt.
constexpr std::size_t kMaxCopiedTokens = std::size_t{16} << 20;

/// Bounds what one poll buffers, and how long it keeps its thread from other requests.
constexpr std::size_t kTokensPerPoll = 512;

std::vector<EngineRequest> make_requests(const std::vector<Prompt>& prompts, const GenerationOptions& options) {
  std::vector<EngineRequest> requests;
  std::size_t copied = 0;
  for (const Prompt& prompt : prompts) {
    copied += prompt.tokens.size() * (options.choices - 1);
    if (copied > kMaxCopiedTokens) {
      fail_field("n", "times the prompt's tokens is over the limit of {}", kMaxCopiedTokens);
    }
    for (int choice = 0; choice < options.choices; ++choice) {
      check_interrupts(prompt.tokens.size() * sizeof(TokenId));
      EngineRequest& request = requests.emplace_back(options.request);
      request.prompt = prompt.tokens;
      request.chat = prompt.chat;
      request.images = prompt.images;
      request.sampling.choice = choice;
      request.score_prompt = options.echo && request.logprobs;
    }
  }
  return requests;
}

std::size_t unread_bytes_of(const Prompt& prompt, const GenerationOptions& options) {
  const EngineRequest& request = options.request;
  const std::size_t scored = options.echo && request.logprobs ? prompt.tokens.size() : 0;
  const std::size_t tokens = std::min(scored + request.max_tokens.value_or(kUnlimited), Channel::kMostUnreadTokens);
  return tokens * (sizeof(TokenEvent) + request.logprobs.value_or(0) * sizeof(TokenLogprob));
}

}  // namespace

/// Turns one stream's tokens into deltas.
class Generation::Choice {
 public:
  Choice(int index, Stream stream, const Prompt& prompt, std::span<const std::size_t> echo_offsets,
         const GenerationOptions& options, const Tokenizer& tokenizer)
      : index_(index),
        stream_(std::move(stream)),
        prompt_(prompt),
        options_(options),
        reader_(tokenizer, options.reply, options.text, random_bits()),
        echo_offsets_(echo_offsets),
        echo_pending_(options.echo) {
    if (!options.request.logprobs) return;
    const DetokenizerOptions uncut{options.text.skip_special, options.text.continues_text};
    reply_offsets_.emplace(tokenizer, uncut, count_characters(prompt.echo));
  }

  /// Gives the number of tokens read, an echoed prompt's included.
  std::size_t poll(std::vector<Delta>& deltas) {
    StreamUpdate update = stream_.poll();
    if (update.tokens.empty() && !update.finish) return 0;
    cached_tokens_ = update.cached_tokens;
    const bool has_read_prompt =
        !update.tokens.empty() || update.finish == FinishReason::length || update.finish == FinishReason::stop;
    if (index_ == 0 && finder_ == nullptr && options_.miss_finder && has_read_prompt) {
      finder_ = options_.miss_finder.get();
      cache_miss_ = finder_->settle(prompt_.tokens, update);
    }

    const std::size_t echoed = echo_pending_ ? prompt_.tokens.size() : 0;
    const auto reply = std::ranges::find(update.tokens, false, &TokenEvent::in_prompt);
    if (echo_pending_ || reply != update.tokens.begin()) deltas.push_back(echo({update.tokens.begin(), reply}));
    for (auto event = reply; event != update.tokens.end() && !reader_.stopped(); ++event) {
      deltas.push_back(generated(std::move(*event)));
    }
    // After a stop string the end still comes from the engine, so that a finished reply holds no pages.
    if (update.finish) {
      deltas.push_back(end(*update.finish));
      deltas.back().failure = std::move(update.failure);
    } else if (reader_.stopped()) {
      cancel();
    }
    return echoed + update.tokens.size();
  }

  void cancel() const { stream_.cancel(); }
  bool ended() const { return ended_; }
  int cached_tokens() const { return cached_tokens_; }
  const std::optional<CacheMiss>& cache_miss() const { return cache_miss_; }
  int generated_tokens() const { return generated_tokens_; }
  int reasoning_tokens() const { return reader_.reasoning_tokens(); }

 private:
  Delta echo(std::span<TokenEvent> scored) {
    Delta delta{.choice = index_};
    if (std::exchange(echo_pending_, false)) {
      delta.events.push_back({ReplyEvent::Kind::content, prompt_.echo});
      const TokenEvent first{.token = prompt_.tokens.front(), .in_prompt = true};
      if (options_.request.logprobs) delta.tokens.push_back({first, false, echo_offsets_[echoed_tokens_++]});
    }
    for (TokenEvent& event : scored) delta.tokens.push_back({std::move(event), true, echo_offsets_[echoed_tokens_++]});
    return delta;
  }

  ReplyEvents shown(ReplyEvents events) const {
    if (finder_ != nullptr) finder_->add_events(events);
    if (!options_.include_reasoning) {
      std::erase_if(events, [](const ReplyEvent& event) { return event.kind == ReplyEvent::Kind::reasoning; });
    }
    return events;
  }

  Delta generated(TokenEvent event) {
    ++generated_tokens_;
    if (finder_ != nullptr) finder_->add_token(event.token);
    Delta delta{.choice = index_};
    if (!event.ends_reply || options_.text.include_stop) delta.events = shown(reader_.push(event.token));
    delta.unchecked = reader_.take_values();
    const std::size_t offset = reply_offsets_ ? reply_offsets_->push(event.token) : 0;
    delta.tokens.push_back({std::move(event), true, offset});
    return delta;
  }

  Delta end(FinishReason reason) {
    ended_ = true;
    Delta delta{.choice = index_};
    if (!reader_.stopped()) delta.events = shown(reader_.finish(reason != FinishReason::stop));
    delta.unchecked = reader_.take_values();
    delta.finish = reader_.stopped() ? FinishReason::stop : reason;
    delta.calls_tools = delta.finish == FinishReason::stop && reader_.called_tools();
    delta.fills_context =
        delta.finish == FinishReason::length && generated_tokens_ < options_.request.max_tokens.value_or(kUnlimited);
    delta.stop_string = reader_.stopped_by();
    if (finder_ != nullptr) finder_->end_reply();
    return delta;
  }

  int index_;
  Stream stream_;
  const Prompt& prompt_;
  const GenerationOptions& options_;
  ReplyReader reader_;
  std::span<const std::size_t> echo_offsets_;
  std::size_t echoed_tokens_ = 0;
  std::optional<TextOffsets> reply_offsets_;
  bool echo_pending_;
  MissFinder* finder_ = nullptr;  ///< Once it has been settled.
  std::optional<CacheMiss> cache_miss_;
  int cached_tokens_ = 0;
  int generated_tokens_ = 0;
  bool ended_ = false;
};

Generation::Generation(Engine& engine, std::vector<Prompt> prompts, GenerationOptions options,
                       std::function<void()> wake)
    : tokenizer_(engine.tokenizer()),
      bound_(engine.info().bound),
      prompts_(std::move(prompts)),
      options_(std::move(options)),
      wake_(std::move(wake)) {
  options_.text.min_tokens = options_.request.min_tokens;
  for (const Prompt& prompt : prompts_) {
    check_interrupts();
    const bool is_scored = options_.echo && options_.request.logprobs;
    echo_offsets_.push_back(is_scored ? prompt_offsets(tokenizer_, prompt.tokens, prompt.echo)
                                      : std::vector<std::size_t>());
    most_unread_bytes_ += options_.choices * unread_bytes_of(prompt, options_);
  }
  std::vector<Stream> streams = engine.submit(make_requests(prompts_, options_), wake_);
  choices_.reserve(streams.size());
  for (Stream& stream : streams) {
    check_interrupts();
    const int prompt = open_ / options_.choices;
    choices_.emplace_back(open_++, std::move(stream), prompts_[prompt], echo_offsets_[prompt], options_, tokenizer_);
  }
}

Generation::~Generation() = default;

std::vector<Delta> Generation::poll() {
  std::vector<Delta> deltas;
  std::size_t tokens = 0;
  for (std::size_t visited = 0; visited < choices_.size(); ++visited) {
    if (tokens >= kTokensPerPoll) {
      wake_();
      break;
    }
    Choice& choice = choices_[std::exchange(next_, (next_ + 1) % choices_.size())];
    if (choice.ended()) continue;
    tokens += choice.poll(deltas);
    if (choice.ended()) --open_;
  }
  return deltas;
}

Usage Generation::usage() const {
  Usage usage;
  for (std::size_t prompt = 0; prompt < prompts_.size(); ++prompt) {
    int cached = static_cast<int>(prompts_[prompt].tokens.size());
    usage.prompt_tokens += cached;
    if (bound_.limited()) usage.unseen_tokens = usage.unseen_tokens.value_or(0) + std::max(cached - bound_.size, 0);
    for (const Choice& choice : std::span(choices_).subspan(prompt * options_.choices, options_.choices)) {
      cached = std::min(cached, choice.cached_tokens());
      usage.generated_tokens += choice.generated_tokens();
      usage.reasoning_tokens += choice.reasoning_tokens();
    }
    usage.cached_tokens += cached;
  }
  if (!choices_.empty()) usage.cache_miss = choices_.front().cache_miss();
  return usage;
}

int Generation::choice_count() const {
  return static_cast<int>(choices_.size());
}

void Generation::cancel() const {
  for (const Choice& choice : choices_) choice.cancel();
}

}  // namespace quire
