// Vulkan's sampler against the CPU's, over random settings.

#include "backend/random_sequences.h"

namespace quire::testing {
namespace {

using Sequence = SamplingRig::Sequence;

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
