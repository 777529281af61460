#include "engine/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "engine/logits.h"

namespace quire {
namespace {

/// Below this temperature, sampling is greedy in all but name, and its inverse may overflow.
constexpr float kColdest = 1e-5F;

/// Penalties never take a logit beyond this, and suppression and a ban take it further down, in that order.
constexpr float kExtreme = 1e30F;

/// SplitMix64's output function.
std::uint64_t scramble(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15U;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
  return bits ^ bits >> 31;
}

/// A number in [0, 1). It comes from a counter and has no state, so a token drawn again is drawn the same.
double uniform(const Sampling& sampling, TokenIndex index) {
  const std::uint64_t counter = static_cast<std::uint64_t>(sampling.choice) << 32 | index.value();
  return static_cast<double>(scramble(scramble(sampling.seed) ^ scramble(counter)) >> 11) * 0x1p-53;
}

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

TokenCounts::TokenCounts(const Sampling& sampling, std::span<const TokenId> prompt)
    : penalised_(sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
                 sampling.frequency_penalty != 0) {
  if (sampling.repetition_penalty == 1) return;
  for (const TokenId token : prompt) generated_.try_emplace(token, 0);
}

bool Sampler::load(std::span<const float> logits) {
  const std::optional<float> highest = finite_maximum(logits);
  logits_ = logits;
  highest_ = highest.value_or(0);
  weights_.resize(logits.size());
  return highest.has_value();
}

std::span<const float> Sampler::adjusted(const Draw& draw) {
  const Sampling& sampling = draw.sampling;
  if (sampling.logit_bias.empty() && draw.counts.counts().empty() && draw.forbidden.empty() && draw.allowed.empty() &&
      draw.suppressed.empty()) {
    return logits_;
  }
  adjusted_.assign(logits_.begin(), logits_.end());
  for (const auto& [token, bias] : sampling.logit_bias) adjusted_[token] += bias;
  for (const auto& [token, count] : draw.counts.counts()) {
    float& logit = adjusted_[token];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    logit -= sampling.frequency_penalty * count + (count > 0 ? sampling.presence_penalty : 0);
    logit = std::clamp(logit, -kExtreme, kExtreme);
  }
  for (const TokenId token : draw.suppressed) {
    if (token >= 0 && token < std::ssize(adjusted_)) adjusted_[token] = -1.5F * kExtreme;
  }
  for (const TokenId token : draw.forbidden) adjusted_[token] = -2 * kExtreme;
  if (!draw.allowed.empty()) replace_unmasked(adjusted_, draw.allowed, -2 * kExtreme);
  return adjusted_;
}

TokenId Sampler::draw(const Draw& draw) {
  const Sampling& sampling = draw.sampling;
  const std::span<const float> logits = adjusted(draw);
  const float highest = logits.data() == logits_.data() ? highest_ : *finite_maximum(logits);
  if (sampling.temperature < kColdest || sampling.top_k == 1) return find_highest(logits, highest);

  const bool has_top_k = sampling.top_k > 0 && sampling.top_k < std::ssize(logits);
  const std::span<const float> candidates = has_top_k ? gather_likeliest(logits, sampling.top_k) : logits;
  const std::span<float> weights = std::span(weights_).first(candidates.size());
  exponentiate(candidates, highest, 1 / sampling.temperature, weights);
  if (sampling.top_p < 1) keep_share(weights, sampling.top_p, scratch_);
  if (sampling.min_p > 0) drop_below(weights, sampling.min_p);  // The likeliest token's weight is exactly 1.
  const TokenId picked = pick(weights, uniform(sampling, draw.index));
  return has_top_k ? likeliest_[picked] : picked;
}

std::span<const float> Sampler::gather_likeliest(std::span<const float> logits, int count) {
  select_largest(logits, count, likeliest_);
  std::ranges::sort(likeliest_);
  kept_.clear();
  for (const TokenId token : likeliest_) kept_.push_back(logits[token]);
  return kept_;
}

void Sampler::score(TokenEvent& event, int alternatives) {
  exponentiate(logits_, highest_, 1, weights_);
  const double log_total = std::log(sum(weights_));
  const auto logprob = [&](TokenId token) {
    return static_cast<float>(static_cast<double>(logits_[token]) - highest_ - log_total);
  };
  event.logprob = logprob(event.token);
  find_largest(logits_, alternatives, likeliest_);
  event.top.reserve(likeliest_.size());
  for (const TokenId token : likeliest_) event.top.push_back({token, logprob(token)});
}

}  // namespace quire
