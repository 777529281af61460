#include "backend/cpu/sampler.h"

#include <algorithm>
#include <numeric>

#include "backend/cpu/logits.h"
#include "spec/constraint.h"

namespace quire::cpu {
namespace {

/// Penalties never take a logit beyond this, and suppression and a ban take it further down, in that order.
constexpr float kExtreme = 1e30F;

/// The index at which the running sum of the weights passes `fraction` of their total.
TokenId pick(std::span<const float> weights, double fraction) {
  std::array<double, 32> stretches{};
  const std::size_t stride = round_up(divide_up(weights.size(), stretches.size()), std::size_t{64});
  const std::size_t count = divide_up(weights.size(), stride);
  for (std::size_t at = 0; at < weights.size(); at += stride) {
    stretches[at / stride] = sum(weights.subspan(at, std::min(stride, weights.size() - at)));
  }
  double left = fraction * std::accumulate(stretches.begin(), stretches.end(), 0.0);
  std::size_t at = 0;
  for (std::size_t stretch = 0; stretch + 1 < count && left >= stretches[stretch]; ++stretch, at += stride) {
    left -= stretches[stretch];
  }
  for (; at < weights.size(); ++at) {
    if (left < weights[at]) return static_cast<TokenId>(at);
    left -= weights[at];
  }
  // Rounding has left a little over.
  return static_cast<TokenId>(std::ranges::max_element(weights) - weights.begin());
}

}  // namespace

void Sampler::Sequence::count(TokenId token) {
  auto place = std::ranges::lower_bound(counts, token, {}, &TokenCount::token);
  if (place == counts.end() || place->token != token) place = counts.insert(place, {token});
  ++place->count;
}

Sampler::Sampler(ThreadPool& threads, int vocabulary, const Capacity& capacity, SuppressedTokens suppressed)
    : threads_(threads),
      suppressed_(std::move(suppressed)),
      most_counts_(std::min(vocabulary, capacity.context)),
      tallies_(vocabulary),
      sequences_(capacity.sequences),
      scratch_(threads.size()),
      results_(capacity.outputs),
      tops_(capacity.outputs) {
  for (Scratch& scratch : scratch_) {
    scratch.adjusted.reserve(vocabulary);
    scratch.weights.reserve(vocabulary);
    scratch.heavy.reserve(vocabulary);
    scratch.likeliest.reserve(vocabulary);
  }
}

void Sampler::load(SequenceSlot slot, const SamplerState& state) {
  Sequence& sequence = sequences_[slot.value()];
  sequence.bias.assign(state.bias.begin(), state.bias.end());
  sequence.stops.assign(state.stops.begin(), state.stops.end());

  constexpr int kAbsent = -1;
  std::ranges::fill(tallies_, kAbsent);
  for (const TokenId token : state.prompt) tallies_[token] = 0;
  for (const TokenId token : state.reply) tallies_[token] = std::max(tallies_[token], 0) + 1;
  sequence.counts.clear();
  sequence.counts.reserve(most_counts_);  // So that no step allocates. It costs no memory until it is written.
  for (TokenId token = 0; token < std::ssize(tallies_); ++token) {
    if (tallies_[token] != kAbsent) sequence.counts.push_back({token, tallies_[token]});
  }
}

std::span<const SampledRow> Sampler::sample(const SampleBatch& batch, const Rows& logits) {
  threads_.run(static_cast<int>(batch.entries.size()),
               [&](int entry, int thread) { sample_entry(batch, batch.entries[entry], logits, scratch_[thread]); });
  return std::span(results_).first(batch.rows.size());
}

void Sampler::sample_entry(const SampleBatch& batch, const SampleEntry& entry, const Rows& logits, Scratch& scratch) {
  Sequence& sequence = sequences_[entry.slot.value()];
  for (int output = entry.first_output; output < entry.first_output + entry.rows; ++output) {
    const SampleRow& row = batch.rows[output];
    const std::span<const float> own(logits[output], logits.width);
    const std::optional<float> highest = finite_maximum(own);
    SampledRow& result = results_[output];
    result = {.is_finite = highest.has_value(), .token = row.next};
    if (!highest) return;

    if (row.draws) {
      const std::span<const float> adjusted = adjust(batch, entry, row, own, scratch.adjusted);
      const float adjusted_highest = adjusted.data() == own.data() ? *highest : *finite_maximum(adjusted);
      result.token = sequence.last_token = draw(adjusted, adjusted_highest, entry.settings, row.uniform, scratch);
      if (entry.has_state && entry.settings.has_penalties()) sequence.count(result.token);
    }
    if (entry.logprobs) {
      result.highest = *highest;
      score(own, std::span(tops_[output]).first(std::min(*entry.logprobs, logits.width)), scratch, result);
    }
    if (result.token != row.next) return;
  }
}

std::span<const float> Sampler::adjust(const SampleBatch& batch, const SampleEntry& entry, const SampleRow& row,
                                       std::span<const float> logits, std::vector<float>& adjusted) const {
  const Sequence stateless;
  const Sequence& sequence = entry.has_state ? sequences_[entry.slot.value()] : stateless;
  const SamplerSettings& settings = entry.settings;
  const std::span<const TokenId> suppressed = row.starts_reply ? suppressed_.first : suppressed_.later;
  const std::span<const TokenId> banned = std::span(sequence.stops).first(row.bans_stops ? sequence.stops.size() : 0);
  if (sequence.bias.empty() && sequence.counts.empty() && suppressed.empty() && banned.empty() && !row.mask) {
    return logits;
  }

  adjusted.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : sequence.bias) adjusted[token] += bias;
  for (const auto& [token, count] : sequence.counts) {
    float& logit = adjusted[token];
    logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
    logit -= settings.frequency_penalty * count + (count > 0 ? settings.presence_penalty : 0);
    logit = std::clamp(logit, -kExtreme, kExtreme);
  }
  for (const TokenId token : suppressed) adjusted[token] = -1.5F * kExtreme;
  for (const TokenId token : banned) adjusted[token] = -2 * kExtreme;
  if (row.mask) {
    const std::size_t words = mask_words(static_cast<int>(logits.size()));
    replace_unmasked(adjusted, batch.masks.subspan(*row.mask * words, words), -2 * kExtreme);
  }
  return adjusted;
}

TokenId Sampler::draw(std::span<const float> logits, float highest, const SamplerSettings& settings, double uniform,
                      Scratch& scratch) {
  if (settings.is_greedy()) return find_highest(logits, highest);

  const bool has_top_k = settings.top_k > 0 && settings.top_k < std::ssize(logits);
  if (has_top_k) {
    select_largest(logits, settings.top_k, scratch.likeliest);
    std::ranges::sort(scratch.likeliest);
    scratch.heavy.clear();
    for (const TokenId token : scratch.likeliest) scratch.heavy.push_back(logits[token]);
    logits = scratch.heavy;
  }
  const std::span<float> weights(at_least(scratch.weights, logits.size()), logits.size());
  exponentiate(logits, highest, 1 / settings.temperature, weights);
  if (settings.top_p < 1) keep_share(weights, settings.top_p, scratch.heavy);
  if (settings.min_p > 0) drop_below(weights, settings.min_p);  // The likeliest token's weight is exactly 1.
  const TokenId picked = pick(weights, uniform);
  return has_top_k ? scratch.likeliest[picked] : picked;
}

void Sampler::score(std::span<const float> logits, std::span<TokenLogit> top, Scratch& scratch, SampledRow& result) {
  const std::span<float> weights(at_least(scratch.weights, logits.size()), logits.size());
  exponentiate(logits, result.highest, 1, weights);
  result.total = sum(weights);
  result.logit = logits[result.token];
  find_largest(logits, static_cast<int>(top.size()), scratch.likeliest);
  std::ranges::transform(scratch.likeliest, top.begin(),
                         [&](TokenId token) { return TokenLogit{token, logits[token]}; });
  result.top = top;
}

}  // namespace quire::cpu
