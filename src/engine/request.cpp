#include "engine/request.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/hash.h"
#include "engine/tiles.h"
#include "sampling/ngram_proposer.h"
#include "sampling/prediction_proposer.h"

namespace quire {
namespace {

int max_tokens_of(const EngineRequest& request, int prompt_length, const EngineInfo& info) {
  return std::min(request.max_tokens.value_or(kUnlimited), info.max_context - prompt_length);
}

/// Only the rows that pooling needs are outputs, so a cached prefix serves a text whose last token alone counts.
void choose_pooled_rows(const EngineRequest& request, const Pooling& pooling, Sequence& sequence) {
  if (request.second_text) sequence.second_text = TokenIndex(*request.second_text);
  if (pooling.mode == Pooling::Mode::last) return;
  sequence.logits_from = std::min(TokenIndex(request.unpooled_tokens), sequence.end() - 1);
  if (pooling.mode == Pooling::Mode::first) sequence.logits_end = sequence.logits_from + 1;
}

std::optional<Digest> adapter_digest(int adapter, const EngineInfo& info) {
  return adapter == kNoAdapter ? std::nullopt : std::optional(info.adapters[adapter].digest);
}

/// Takes the request's prompt. The engine fills in the id and the tenant's number.
Sequence take_sequence(EngineRequest& request, const EngineInfo& info) {
  Sequence sequence;
  CachedSequence& cached = sequence.cached;
  sequence.adapter = info.find_adapter(request.adapter);
  const Digest adapter = adapter_digest(sequence.adapter, info).value_or(Digest());
  cached.scope.salt = std::bit_cast<decltype(CacheScope::salt)>(
      TaggedHasher().add("salt", request.cache_salt).add("adapter", adapter).finish());
  cached.priority = request.priority;
  cached.tiles = locate_tiles(request, info);
  cached.tokens = std::move(request.prompt);
  cached.chat = std::move(request.chat);
  cached.prompt_length = cached.end().value();
  if (const int wanted = std::min(cached.chat.system_end.value(), info.bound.most_kept); wanted > info.bound.keep)
    cached.scope.keep = wanted;
  sequence.logits_from = request.score_prompt ? TokenIndex(0) : cached.end() - 1;
  sequence.max_end = cached.end() + max_tokens_of(request, cached.prompt_length, info);
  if (info.pooling) choose_pooled_rows(request, *info.pooling, sequence);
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
  transfer.emplace(tiers::KeyChain::Scope{tenant, std::move(request.cache_salt), adapter_digest(sequence.adapter, info),
                                          sequence.cached.scope.keep, info.branch_page},
                   sequence.cached, std::move(request.prefilled_by));
  if (info.pooling) pooler.emplace(*info.pooling, info.head, info.state_width);
  const bool has_draft = info.drafts != LoadOptions::Drafts::none;
  if (info.lookup_window > 0 && (!has_draft || sequence.forced_drafts == 0)) {
    if (request.prediction.empty()) {
      proposer = std::make_unique<NgramProposer>(info.lookup_window);
    } else {
      proposer = std::make_unique<PredictionProposer>(info.lookup_window, sequence.cached.tokens, request.prediction);
    }
  }
  if (!has_draft) return;
  auto drawing = std::make_unique<ModelProposer>(sampler.is_greedy(), std::move(proposer));
  model_proposer = drawing.get();
  proposer = std::move(drawing);
}

void Request::pool(const BatchEntry& entry, std::span<const float> last_states) {
  check(pooler.has_value(), "only a model that pools gives its last states");
  pooler->add(last_states, std::max(entry.tokens.begin, sequence.logits_from).value());
  if (entry.tokens.end == sequence.end()) {
    update.output = pooler->result();
    const bool is_finite = std::ranges::all_of(update.output, [](float value) { return std::isfinite(value); });
    update.finish = is_finite ? FinishReason::stop : FinishReason::failed;
  } else if (is_cancelled) {
    update.finish = FinishReason::cancelled;
  }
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
