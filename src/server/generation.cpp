#include "server/generation.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/random.h"
#include "text/reply/reader.h"

namespace quire {
namespace {

/// Each choice holds a copy of its prompt.
constexpr std::size_t kMaxCopiedTokens = std::size_t{16} << 20;

/// Bounds what one poll buffers, and how long it keeps its thread from other requests.
constexpr std::size_t kTokensPerPoll = 512;

std::size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// Where in a text each of its tokens starts, in characters.
class TextOffsets {
 public:
  TextOffsets(const Tokenizer& tokenizer, ReplyTextOptions options, std::size_t start)
      : tokenizer_(tokenizer), text_(tokenizer, std::move(options)), end_(start) {}

  std::size_t push(TokenId token) {
    const std::string settled = text_.push(token);
    const std::size_t before = std::exchange(end_, end_ + count_characters(settled));
    // What a token settles can start with a broken character of the tokens before it.
    const std::string_view own = tokenizer_.bytes(token);
    const bool is_whole = !own.empty() && (own.front() & 0xC0) != 0x80 && settled.ends_with(own);
    return is_whole ? end_ - count_characters(own) : before;
  }

  std::size_t end() const { return end_; }

 private:
  const Tokenizer& tokenizer_;
  ReplyText text_;
  std::size_t end_;
};

std::vector<Request> make_requests(const std::vector<Prompt>& prompts, const GenerationOptions& options) {
  std::vector<Request> requests;
  std::size_t copied = 0;
  for (const Prompt& prompt : prompts) {
    copied += prompt.tokens.size() * (options.choices - 1);
    if (copied > kMaxCopiedTokens) {
      fail_field("n", "times the prompt's tokens is over the limit of {}", kMaxCopiedTokens);
    }
    for (int choice = 0; choice < options.choices; ++choice) {
      Request& request = requests.emplace_back(options.request);
      request.prompt = prompt.tokens;
      request.chat = prompt.chat;
      request.pictures = prompt.pictures;
      request.sampling.choice = choice;
      request.score_prompt = options.echo && request.logprobs;
    }
  }
  return requests;
}

}  // namespace

Sampling default_sampling(const SamplingFlags& flags, const GenerationConfig& model) {
  Sampling sampling;
  const auto choose = [](auto& setting, const auto& flag, const auto& published) {
    setting = flag.value_or(published.value_or(setting));
  };
  choose(sampling.temperature, flags.temperature, model.temperature);
  choose(sampling.top_p, flags.top_p, model.top_p);
  choose(sampling.top_k, flags.top_k, model.top_k);
  choose(sampling.min_p, flags.min_p, model.min_p);
  choose(sampling.repetition_penalty, flags.repetition_penalty, model.repetition_penalty);
  return sampling;
}

/// Turns one stream's tokens into deltas.
class Generation::Choice {
 public:
  Choice(int index, Stream stream, const Prompt& prompt, const GenerationOptions& options, const Tokenizer& tokenizer)
      : index_(index),
        stream_(std::move(stream)),
        prompt_(prompt),
        options_(options),
        tokenizer_(tokenizer),
        reader_(tokenizer, options.reply, options.text, random_bits()),
        echo_pending_(options.echo),
        echo_characters_(count_characters(prompt.echo)) {
    if (!options.request.logprobs) return;
    if (options.echo) prompt_offsets_.emplace(tokenizer, ReplyTextOptions{.skip_special = false}, 0);
    const ReplyTextOptions uncut{.skip_special = options.text.skip_special,
                                 .continues_text = options.text.continues_text};
    reply_offsets_.emplace(tokenizer, uncut, echo_characters_);
  }

  /// Gives the number of tokens read.
  std::size_t poll(std::vector<Delta>& deltas) {
    StreamUpdate update = stream_.poll();
    if (update.tokens.empty() && !update.finish) return 0;
    cached_tokens_ = update.cached_tokens;

    const auto reply = std::ranges::find(update.tokens, false, &TokenEvent::in_prompt);
    if (echo_pending_ || reply != update.tokens.begin()) deltas.push_back(echo({update.tokens.begin(), reply}));
    for (auto event = reply; event != update.tokens.end() && !reader_.stopped(); ++event) {
      deltas.push_back(generated(std::move(*event)));
    }
    // After a stop string the end still comes from the engine, so that a finished reply holds no pages.
    if (update.finish) {
      deltas.push_back(end(*update.finish));
    } else if (reader_.stopped()) {
      cancel();
    }
    return update.tokens.size();
  }

  void cancel() const { stream_.cancel(); }
  bool ended() const { return ended_; }
  int cached_tokens() const { return cached_tokens_; }
  int generated_tokens() const { return generated_tokens_; }
  int reasoning_tokens() const { return reader_.reasoning_tokens(); }

 private:
  Delta echo(std::span<TokenEvent> scored) {
    Delta delta{.choice = index_};
    if (std::exchange(echo_pending_, false)) {
      delta.events.push_back({ReplyEvent::Kind::content, prompt_.echo});
      const TokenEvent first{.token = prompt_.tokens.front(), .in_prompt = true};
      if (prompt_offsets_) delta.tokens.push_back({first, false, prompt_offset(first.token)});
    }
    for (TokenEvent& event : scored) {
      const std::size_t offset = prompt_offset(event.token);
      delta.tokens.push_back({std::move(event), true, offset});
    }
    return delta;
  }

  std::size_t prompt_offset(TokenId token) {
    const bool added_by_tokenizer = prompt_offsets_->end() == 0 && tokenizer_.is_special(token) &&
                                    !prompt_.echo.starts_with(tokenizer_.bytes(token));
    return added_by_tokenizer ? 0 : std::min(prompt_offsets_->push(token), echo_characters_);
  }

  Delta generated(TokenEvent event) {
    ++generated_tokens_;
    Delta delta{.choice = index_};
    if (!event.ends_reply || options_.text.include_stop) delta.events = reader_.push(event.token);
    const std::size_t offset = reply_offsets_ ? reply_offsets_->push(event.token) : 0;
    delta.tokens.push_back({std::move(event), true, offset});
    return delta;
  }

  Delta end(FinishReason reason) {
    ended_ = true;
    Delta delta{.choice = index_};
    if (!reader_.stopped()) delta.events = reader_.finish(reason != FinishReason::stop);
    delta.finish = reader_.stopped() ? FinishReason::stop : reason;
    delta.calls_tools = delta.finish == FinishReason::stop && reader_.called_tools();
    delta.stop_string = reader_.stopped_by();
    return delta;
  }

  int index_;
  Stream stream_;
  const Prompt& prompt_;
  const GenerationOptions& options_;
  const Tokenizer& tokenizer_;
  ReplyReader reader_;
  std::optional<TextOffsets> prompt_offsets_;
  std::optional<TextOffsets> reply_offsets_;
  bool echo_pending_;
  std::size_t echo_characters_;
  int cached_tokens_ = 0;
  int generated_tokens_ = 0;
  bool ended_ = false;
};

Generation::Generation(Engine& engine, std::vector<Prompt> prompts, GenerationOptions options,
                       std::function<void()> wake)
    : prompts_(std::move(prompts)), options_(std::move(options)), wake_(std::move(wake)) {
  options_.text.min_tokens = options_.request.min_tokens;
  std::vector<Stream> streams = engine.submit(make_requests(prompts_, options_), wake_);
  choices_.reserve(streams.size());
  for (Stream& stream : streams) {
    choices_.emplace_back(open_, std::move(stream), prompts_[open_ / options_.choices], options_, engine.tokenizer());
    ++open_;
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
    for (const Choice& choice : std::span(choices_).subspan(prompt * options_.choices, options_.choices)) {
      cached = std::min(cached, choice.cached_tokens());
      usage.generated_tokens += choice.generated_tokens();
      usage.reasoning_tokens += choice.reasoning_tokens();
    }
    usage.cached_tokens += cached;
  }
  return usage;
}

int Generation::choice_count() const {
  return static_cast<int>(choices_.size());
}

void Generation::cancel() const {
  for (const Choice& choice : choices_) choice.cancel();
}

}  // namespace quire
