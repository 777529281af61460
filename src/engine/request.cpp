#include "engine/request.h"

#include <algorithm>
#include <bit>

#include "base/hash.h"
#include "engine/tiles.h"
#include "sampling/ngram_proposer.h"

namespace quire {
namespace {

int max_tokens_of(const EngineRequest& request, int prompt_length, const EngineInfo& info) {
  return std::min(request.max_tokens.value_or(kUnlimited), info.max_context - prompt_length);
}

/// Takes the request's prompt. The engine fills in the id and the tenant's number.
Sequence take_sequence(EngineRequest& request, const EngineInfo& info) {
  Sequence sequence;
  CachedSequence& cached = sequence.cached;
  cached.scope.salt =
      std::bit_cast<decltype(CacheScope::salt)>(TaggedHasher().add("salt", request.cache_salt).finish());
  cached.priority = request.priority;
  cached.tiles = locate_tiles(request, info);
  cached.tokens = std::move(request.prompt);
  cached.chat = std::move(request.chat);
  cached.prompt_length = cached.end().value();
  sequence.logits_from = request.score_prompt ? TokenIndex(0) : cached.end() - 1;
  sequence.max_end = cached.end() + max_tokens_of(request, cached.prompt_length, info);
  if (info.short_context) sequence.short_end = TokenIndex(*info.short_context);
  if (sequence.has_outgrown_scope()) sequence.make_long();
  sequence.hands_over = request.hands_over;
  sequence.forced_drafts = request.forced_drafts;
  return sequence;
}

ReplySampler::Rules take_rules(EngineRequest& request, int max_tokens, const EngineInfo& info) {
  const std::vector<TokenId>& ends = info.generation.end_tokens;
  ReplySampler::Rules rules{.sampling = std::move(request.sampling),
                            .max_tokens = max_tokens,
                            .min_tokens = request.min_tokens,
                            .stop_tokens = std::move(request.stop_tokens),
                            .logprobs = request.logprobs,
                            .image_token = info.vision ? info.vision->token : 0};
  if (!request.ignore_eos) rules.stop_tokens.insert(rules.stop_tokens.end(), ends.begin(), ends.end());
  if (request.constraint) rules.grammar.emplace(std::move(request.constraint), ends, info.vocabulary_size);
  return rules;
}

}  // namespace

Request::Request(EngineRequest request, const EngineInfo& info)
    : charge(std::move(request.charge)),
      tenant(std::move(request.tenant)),
      label(std::move(request.label)),
      sequence(take_sequence(request, info)),
      sampler(take_rules(request, sequence.max_end - sequence.end(), info), sequence.cached.tokens) {
  transfer.emplace(tiers::KeyChain::Scope{tenant, std::move(request.cache_salt)}, sequence.cached,
                   std::move(request.prefilled_by));
  const bool has_draft = info.drafts != LoadOptions::Drafts::none;
  if (info.lookup_window > 0 && (!has_draft || sequence.forced_drafts == 0)) {
    proposer = std::make_unique<NgramProposer>(info.lookup_window);
  }
  if (!has_draft) return;
  auto drawing = std::make_unique<ModelProposer>(sampler.is_greedy(), std::move(proposer));
  model_proposer = drawing.get();
  proposer = std::move(drawing);
}

void Request::accept(const StepResult& result) {
  const TokenIndex end = sequence.end();
  update.finish = sampler.accept(result, update.tokens);
  if (is_cancelled && !update.finish) update.finish = FinishReason::cancelled;
  if (!proposer || update.finish || sequence.end() == end) return;
  // The reply's last token is drawn, but never computed.
  proposer->propose(sequence.cached.tokens, sampler.tokens_left() - 1, sequence.draft);
  if (model_proposer != nullptr) sequence.draft_acceptance = model_proposer->acceptance();
}

}  // namespace quire
