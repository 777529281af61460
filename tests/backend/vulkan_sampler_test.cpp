// Vulkan's sampler against the CPU's, over random settings.

#include <random>

#include "backend/sampling_rig.h"
#include "spec/constraint.h"

namespace quire::testing {
namespace {

using Sequence = SamplingRig::Sequence;

/// Rows of logits that are flat, usual and peaked, and one with few distinct values.
Table rows_of_each_kind(int vocabulary) {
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

std::vector<std::pair<TokenId, float>> top_of(const SampledRow& row) {
  std::vector<std::pair<TokenId, float>> top;
  for (const auto& [token, logit] : row.top) top.emplace_back(token, logit);
  return top;
}

class VulkanSampler : public ::testing::TestWithParam<int> {};

TEST_P(VulkanSampler, AgreesWithTheCpuAndGivesTheSameBitsAloneAsInABatch) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  const int vocabulary = GetParam();
  RandomSequences random(vocabulary);
  const std::span<const TokenId> suppressed = random.some_tokens();
  const SuppressedTokens lists{{suppressed.begin(), suppressed.end()}, {1}};
  const Table table = rows_of_each_kind(vocabulary);
  std::vector<Sequence> sequences(vocabulary > 10'000 ? 24 : 200);
  for (Sequence& sequence : sequences) sequence = random.next();
  const int slots = static_cast<int>(sequences.size());
  SamplingRig cpu("cpu", table, lists, slots);
  SamplingRig vulkan("vulkan", table, lists, slots);

  const auto expected = cpu.sample(sequences, random.masks());
  const auto together = vulkan.sample(sequences, random.masks());
  for (int at = 0; at < slots; ++at) {
    if (!sequences[at].logprobs) continue;
    const auto [own, right] = std::pair(together[at][0], expected[at][0]);
    EXPECT_EQ(own.logit, table[sequences[at].tokens[0]][own.token]) << at;
    EXPECT_EQ(own.highest, right.highest) << at;
    EXPECT_NEAR(own.total / right.total, 1, 1e-5) << at;
    EXPECT_EQ(top_of(own), top_of(right)) << at;
  }

  for (int at = 0; at < slots; ++at) {
    const SampledRow& own = together[at][0];
    if (at % 8 == 0) {
      const SampledRow alone = vulkan.sample({sequences[at]}, random.masks())[0][0];
      EXPECT_EQ(std::pair(alone.token, alone.total), std::pair(own.token, own.total)) << at;
    }
    if (own.token == expected[at][0].token) continue;
    // Weights differ in their last bits, so the CPU must draw that token for some random number close by.
    std::vector<Sequence> close_by(slots, sequences[at]);
    for (int step = 0; step < slots; ++step) close_by[step].rows[0].uniform += 2e-5 * (2.0 * step / slots - 1);
    EXPECT_TRUE(std::ranges::any_of(cpu.sample(close_by, random.masks()),
                                    [&](const auto& rows) { return rows[0].token == own.token; }))
        << at << ": " << own.token << " in place of " << expected[at][0].token;
  }
}

// They take the smallest workgroup, one in between and the largest.
INSTANTIATE_TEST_SUITE_P(Vocabularies, VulkanSampler, ::testing::Values(13, 4096, 151'665));

}  // namespace
}  // namespace quire::testing
