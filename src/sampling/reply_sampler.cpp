#include "sampling/reply_sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/hash.h"
#include "spec/vision.h"

namespace quire {
namespace {

/// Room for a reply of this length is reserved with its first token, so that no later step allocates. It costs no
/// memory until it is written.
constexpr int kReservedTokens = 1 << 16;

/// A number in [0, 1). It comes from a counter and has no state, so a token drawn again is drawn the same.
double uniform(const Sampling& sampling, int token_index) {
  const std::uint64_t counter = static_cast<std::uint64_t>(sampling.choice) << 32 | token_index;
  return static_cast<double>(scramble(scramble(sampling.seed) ^ scramble(counter)) >> 11) * 0x1p-53;
}

std::vector<TokenId> sorted_set(std::vector<TokenId> tokens) {
  std::ranges::sort(tokens);
  return {tokens.begin(), std::unique(tokens.begin(), tokens.end())};
}

}  // namespace

ReplySampler::ReplySampler(Rules rules, std::vector<TokenId>& tokens)
    : rules_(std::move(rules)), tokens_(tokens), prompt_length_(static_cast<int>(tokens.size())) {
  rules_.stop_tokens = sorted_set(std::move(rules_.stop_tokens));
  if (rules_.sampling.repetition_penalty != 1) penalised_prompt_ = sorted_set(tokens);
}

SampleEntry ReplySampler::entry(SequenceSlot slot, int first_output) const {
  const SamplerSettings settings = rules_.sampling.settings();
  return {.slot = slot,
          .first_output = first_output,
          .settings = settings,
          .has_state = settings.has_penalties() || !rules_.sampling.logit_bias.empty() || rules_.min_tokens > 0,
          .logprobs = rules_.logprobs};
}

void ReplySampler::describe_draft(SequenceSlot slot, int drawn, SampleBatch& batch) const {
  SamplerSettings settings = rules_.sampling.settings();
  settings.repetition_penalty = 1;
  settings.presence_penalty = settings.frequency_penalty = 0;
  batch.entries.push_back({.slot = slot,
                           .first_output = static_cast<int>(batch.rows.size()),
                           .rows = 1,
                           .settings = settings,
                           .logprobs = 0});
  batch.rows.push_back({.uniform = uniform(rules_.sampling, static_cast<int>(tokens_.size()) + drawn)});
}

SamplerState ReplySampler::state() const {
  const int counted = rules_.sampling.settings().has_penalties() ? generated() : 0;
  return {rules_.sampling.logit_bias, penalised_prompt_, std::span(tokens_).last(counted), rules_.stop_tokens};
}

bool ReplySampler::is_stop(TokenId token, int place) const {
  return place >= rules_.min_tokens && std::ranges::binary_search(rules_.stop_tokens, token);
}

int ReplySampler::describe(int first_output, const Rows& rows) {
  const std::size_t mask_size = rows.masks.size() / rows.rows.size();
  GrammarMask* grammar = rules_.grammar ? &*rules_.grammar : nullptr;
  std::optional<GrammarMask> after_draft;
  last_row_ = {};
  int count = 0;
  while (count < std::ssize(rows.rows)) {
    const int at = count++;
    SampleRow& row = rows.rows[at];
    const int next = rows.first.value() + at + 1;
    if (next < std::ssize(tokens_)) {
      row = {.draws = false, .next = is_tile_name(tokens_[next]) ? rules_.image_token : tokens_[next]};
      continue;
    }
    const bool has_draft = count < std::ssize(rows.rows);
    row = {.next = has_draft ? rows.inputs[count] : 0, .mask = rows.first_mask + at};
    const TokenMask mask = rows.masks.subspan(at * mask_size, mask_size);
    if (!describe_draw(next - prompt_length_, grammar, mask, row) || !has_draft) break;
    if (grammar == nullptr) continue;
    if (!after_draft) grammar = &after_draft.emplace(grammar->clone());
    grammar->advance(row.next);
  }
  first_output_ = first_output;
  rows_ = rows.rows.first(count);
  return count;
}

bool ReplySampler::describe_draw(int place, GrammarMask* grammar, TokenMask mask, SampleRow& row) {
  const bool too_early = place < rules_.min_tokens;
  if (place == rules_.max_tokens) {
    last_row_ = {.finish = FinishReason::length};
  } else if (grammar != nullptr) {
    last_row_ = grammar->choices(rules_.stop_tokens, too_early, mask);
  }
  if (!last_row_.is_masked) row.mask.reset();
  row.draws = !last_row_.finish;
  row.starts_reply = place == 0;
  row.bans_stops = too_early && !row.mask;
  row.uniform = uniform(rules_.sampling, prompt_length_ + place);
  return row.draws && !last_row_.ends_reply && !is_stop(row.next, place) && (!row.mask || has_token(mask, row.next));
}

TokenEvent ReplySampler::event_of(const SampledRow& row) const {
  TokenEvent event{.token = row.token};
  if (!rules_.logprobs) return event;
  const double log_total = std::log(row.total);
  const auto logprob = [&](double logit) { return static_cast<float>(logit - row.highest - log_total); };
  event.logprob = logprob(row.logit);
  event.top.reserve(row.top.size());
  for (const auto [token, logit] : row.top) event.top.push_back({token, logprob(logit)});
  return event;
}

std::optional<FinishReason> ReplySampler::accept(const StepResult& result, std::vector<TokenEvent>& events) {
  const std::span<const SampleRow> rows = std::exchange(rows_, {});
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const SampledRow& sampled = result.rows[first_output_ + at];
    const bool is_last = at + 1 == rows.size();
    if (!sampled.is_finite) return FinishReason::failed;
    if (is_last && last_row_.finish) return last_row_.finish;

    TokenEvent& event = events.emplace_back(event_of(sampled));
    event.in_prompt = !rows[at].draws;
    if (event.in_prompt) continue;
    event.ends_reply = (is_last && last_row_.ends_reply) || is_stop(event.token, generated());
    if (generated() == 0) tokens_.reserve(prompt_length_ + std::min(rules_.max_tokens, kReservedTokens));
    tokens_.push_back(event.token);
    if (event.ends_reply) return FinishReason::stop;
    if (tokens_left() == 0) return FinishReason::length;
    if (rules_.grammar) rules_.grammar->advance(event.token);
    if (event.token != rows[at].next) break;
  }
  return std::nullopt;
}

}  // namespace quire
