#pragma once

#include <random>

#include "backend/sampling_rig.h"
#include "spec/constraint.h"

namespace quire::testing {

/// Rows of logits that are flat, usual and peaked, and one with few distinct values.
inline Table rows_of_each_kind(int vocabulary) {
  std::mt19937 random(vocabulary);
  std::normal_distribution<float> normal;
  Table table;
  for (const float spread : {0.1F, 3.0F, 12.0F, 2.0F}) {
    for (float& logit : table.emplace_back(vocabulary)) logit = spread * normal(random);
  }
  for (float& logit : table.back()) logit = std::round(logit);
  return table;
}

/// Makes sequences, and owns what they point to.
class RandomSequences {
 public:
  using Sequence = SamplingRig::Sequence;

  explicit RandomSequences(int vocabulary) : vocabulary_(vocabulary), masks_(2 * mask_words(vocabulary)) {
    for (int token = 0; token < vocabulary; ++token) {
      set_token(masks_, token, random_() % 2 == 0);
      set_token(std::span(masks_).subspan(mask_words(vocabulary)), token, token % 97 == 1);
    }
    tokens_.resize(vocabulary);
    for (TokenId& token : tokens_) token = static_cast<TokenId>(random_() % vocabulary);
    for (const TokenId token : some_tokens()) bias_.push_back({token, one_of({-100.0F, -2.0F, 0.5F, 4.0F})});
  }

  std::span<const std::uint64_t> masks() const { return masks_; }

  std::span<const TokenId> some_tokens() {
    const std::size_t third = tokens_.size() / 3;
    return std::span(tokens_).subspan(random_() % third, random_() % third);
  }

  Sequence next() {
    Sequence sequence{.settings = {.temperature = one_of({0.0F, 0.05F, 0.7F, 1.0F, 2.0F}),
                                   .top_k = one_of({0, 0, 2, 40, vocabulary_ / 2}),
                                   .top_p = one_of({1.0F, 1.0F, 0.0F, 0.3F, 0.95F}),
                                   .min_p = one_of({0.0F, 0.0F, 0.05F, 1.0F})},
                      .rows = {{.starts_reply = one_of({false, true}),
                                .mask = one_of<std::optional<int>>({std::nullopt, std::nullopt, 0, 1}),
                                .uniform = std::uniform_real_distribution<double>()(random_)}},
                      .tokens = {one_of({0, 1, 2, 3})},
                      .logprobs = one_of<std::optional<int>>({std::nullopt, std::nullopt, 0, 3, kMaxTopLogprobs})};
    if (one_of({false, true})) return sequence;
    sequence.settings.repetition_penalty = one_of({1.3F, 0.5F});
    sequence.settings.presence_penalty = one_of({0.0F, 1.5F});
    sequence.settings.frequency_penalty = one_of({0.0F, -0.25F});
    sequence.rows[0].bans_stops = one_of({false, true});
    sequence.state = {bias_, some_tokens(), some_tokens(), some_tokens()};
    sequence.has_state = true;
    return sequence;
  }

 private:
  template <typename Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }

  int vocabulary_;
  std::mt19937 random_{1};
  std::vector<std::uint64_t> masks_;
  std::vector<TokenId> tokens_;
  std::vector<TokenBias> bias_;
};

inline std::vector<std::pair<TokenId, float>> top_of(const SampledRow& row) {
  std::vector<std::pair<TokenId, float>> top;
  for (const auto& [token, logit] : row.top) top.emplace_back(token, logit);
  return top;
}

}  // namespace quire::testing
