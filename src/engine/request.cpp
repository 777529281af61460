#include "engine/request.h"

#include <algorithm>

#include "base/error.h"
#include "engine/tiles.h"

namespace quire {
namespace {

/// Room for a reply of this length is reserved with its first token, so that no later step allocates. It costs no
/// memory until it is written.
constexpr int kReservedTokens = 1 << 16;

}  // namespace

Request::Request(EngineRequest given, const CacheScope& cache_scope, const EngineInfo& info, int kept_tokens)
    : given_(std::move(given)),
      suppressed_(info.generation.suppressed_tokens),
      suppressed_first_(info.generation.suppressed_first_tokens),
      counts_(given_.sampling, given_.prompt) {
  if (info.speculates) proposer_.emplace(kept_tokens);
  if (given_.constraint) grammar_.emplace(given_.constraint, info.generation.end_tokens, info.vocabulary_size);
  CachedSequence& cached = sequence.cached;
  cached.scope = cache_scope;
  cached.priority = given_.priority;
  label = std::move(given_.label);
  sequence.hands_over = given_.hands_over;
  cached.tiles = locate_tiles(given_, info);
  given_.images.clear();
  if (info.vision) image_token_ = info.vision->token;
  cached.tokens = std::move(given_.prompt);
  cached.chat = std::move(given_.chat);
  cached.prompt_length = cached.end().value();
  sequence.logits_from = given_.score_prompt ? TokenIndex(0) : cached.end() - 1;
  most_generated_ = std::min(given_.max_tokens.value_or(kUnlimited), info.max_context - cached.prompt_length);

  std::vector<TokenId>& stops = given_.stop_tokens;
  if (!given_.ignore_eos) {
    stops.insert(stops.end(), info.generation.end_tokens.begin(), info.generation.end_tokens.end());
  }
  std::ranges::sort(stops);
  stops.erase(std::unique(stops.begin(), stops.end()), stops.end());
}

void Request::make_transfer(const Digest& model) {
  transfer.emplace(tiers::KeyChain::Scope{model, given_.tenant, given_.cache_salt}, sequence.cached,
                   given_.prefilled_by);
}

void Request::propose() {
  if (!proposer_ || update.finish || generated() == 0) return;
  // The reply's last token is drawn, but never computed.
  proposer_->propose(sequence.cached.tokens, most_generated_ - generated() - 1, sequence.draft);
}

bool Request::draw(TokenIndex index, TokenEvent& event, Sampler& sampler) {
  const std::span<const TokenId> stops = given_.stop_tokens;
  const bool too_early = generated() < given_.min_tokens;
  const GrammarMask::Choices choices = grammar_ ? grammar_->choices(stops, too_early) : GrammarMask::Choices();
  update.finish = choices.finish;
  if (update.finish) return false;

  const std::span<const TokenId> forbidden = too_early && choices.allowed.empty() ? stops : stops.first(0);
  const std::span<const TokenId> suppressed = generated() == 0 ? suppressed_first_ : suppressed_;
  event.token = sampler.draw({given_.sampling, counts_, index, forbidden, choices.allowed, suppressed});
  event.ends_reply = choices.ends_reply || (!too_early && std::ranges::binary_search(stops, event.token));
  if (grammar_ && !event.ends_reply) grammar_->advance(event.token);
  if (generated() == 0)
    sequence.cached.tokens.reserve(sequence.cached.prompt_length + std::min(most_generated_, kReservedTokens));
  sequence.cached.tokens.push_back(event.token);
  counts_.add_generated(event.token);
  return true;
}

void Request::consume(TokenIndex index, TokenId token, std::span<const float> logits, Sampler& sampler) {
  const bool is_wrong_draft = index >= sequence.end() || (index >= TokenIndex(sequence.cached.prompt_length) &&
                                                          token != sequence.cached.tokens[index.value()]);
  if (update.finish || is_wrong_draft) return;
  if (!sampler.load(logits)) {
    update.finish = FinishReason::failed;
    return;
  }

  const TokenIndex next = index + 1;
  TokenEvent event{.in_prompt = next < sequence.end()};
  if (event.in_prompt) {
    event.token =
        is_tile_name(sequence.cached.tokens[next.value()]) ? image_token_ : sequence.cached.tokens[next.value()];
  } else if (generated() < most_generated_ && !draw(next, event, sampler)) {
    return;
  }
  if (!event.in_prompt && (event.ends_reply || generated() == most_generated_)) {
    update.finish = event.ends_reply ? FinishReason::stop : FinishReason::length;
  }
  if (next == sequence.end()) return;  // Nothing was to be generated.
  if (given_.logprobs) sampler.score(event, *given_.logprobs);
  update.tokens.push_back(std::move(event));
}

}  // namespace quire
