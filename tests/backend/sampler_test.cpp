#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <gmock/gmock.h>

#include "engine/logits.h"

namespace quire {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

/// Tokens 0, 300, 600 and 900 have these chances, and the rest next to none.
constexpr std::array kChances{0.1, 0.4, 0.3, 0.2};
constexpr int kSpacing = 300;

std::vector<float> logits() {
  std::vector<float> row(1000, -60);
  for (int at = 0; at < 4; ++at) row[at * kSpacing] = static_cast<float>(std::log(kChances[at]) + 5);
  return row;
}

void expect_shares(const Sampling& sampling, std::vector<double> expected, const std::vector<TokenId>& prompt = {},
                   const std::vector<TokenId>& reply = {}) {
  constexpr int kDraws = 10'000;
  const std::vector<float> row = logits();
  TokenCounts counts(sampling, prompt);
  for (const TokenId token : reply) counts.add_generated(token);
  Sampler sampler;
  ASSERT_TRUE(sampler.load(row));
  std::vector<double> shares(4);
  for (int index = 0; index < kDraws; ++index) {
    const TokenId token = sampler.draw({sampling, counts, TokenIndex(index), {}});
    ASSERT_TRUE(token % kSpacing == 0 && expected[token / kSpacing] > 0) << token;
    shares[token / kSpacing] += 1.0 / kDraws;
  }
  const double total = std::accumulate(expected.begin(), expected.end(), 0.0);
  for (double& share : expected) share /= total;
  EXPECT_THAT(shares, Pointwise(DoubleNear(0.02), expected));  // Four standard deviations.
}

TEST(Sampler, DrawsInProportionAtEachTemperature) {
  expect_shares({}, {1, 4, 3, 2});
  expect_shares({.temperature = 0.5}, {1, 16, 9, 4});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
  expect_shares({.temperature = 1e-40F}, {0, 1, 0, 0});
}

TEST(Sampler, FiltersKeepJustTheLikeliest) {
  expect_shares({.top_k = 2}, {0, 4, 3, 0});
  expect_shares({.top_k = 1 << 30}, {1, 4, 3, 2});
  expect_shares({.top_p = 0.75}, {0, 4, 3, 2});
  expect_shares({.top_p = 0}, {0, 1, 0, 0});
  expect_shares({.min_p = 0.6F}, {0, 4, 3, 0});
  // Top-p counts within what top-k has left: 7 / 9 is past 0.75.
  expect_shares({.top_k = 3, .top_p = 0.75}, {0, 4, 3, 0});
}

TEST(Sampler, ASuppressedTokenIsDrawnOnlyWhereNothingElseIsAllowed) {
  const std::vector<float> row = logits();
  const Sampling sampling{.temperature = 0, .logit_bias = {{300, 100}}};
  const TokenCounts counts(sampling, {});
  const std::vector<TokenId> suppressed{-1, 300, 600, 1000};
  std::vector<std::uint64_t> allowed(mask_words(1000));
  Sampler sampler;
  ASSERT_TRUE(sampler.load(row));
  EXPECT_EQ(sampler.draw({sampling, counts, {}, {}, {}, suppressed}), 900);
  set_token(allowed, 600, true);
  EXPECT_EQ(sampler.draw({sampling, counts, {}, {}, allowed, suppressed}), 600);
  set_token(allowed, 7, true);
  EXPECT_EQ(sampler.draw({sampling, counts, {}, {}, allowed, suppressed}), 7);
}

TEST(Sampler, PenaltiesAndBiasShiftTheLogits) {
  const double e = std::exp(1);
  expect_shares({.presence_penalty = 1}, {1, 4 / e, 3, 2}, {600}, {300, 300});
  expect_shares({.frequency_penalty = 1}, {1, 4 / e / e, 3, 2}, {600}, {300, 300});
  expect_shares({.repetition_penalty = 2}, {1, 4, 10 * std::sqrt(0.3 * std::exp(-5)), 2}, {600});
  expect_shares({.logit_bias = {{0, 1}, {300, -100}}}, {e, 0, 3, 2});
}

TEST(Sampler, LogprobsAreTheModelsOwn) {
  const std::vector<float> row = logits();
  const Sampling sampling{.temperature = 0.3F, .logit_bias = {{0, 100}}};
  Sampler sampler;
  ASSERT_TRUE(sampler.load(row));
  TokenEvent event{.token = sampler.draw({sampling, {sampling, {}}, TokenIndex(0), {}})};
  sampler.score(event, 2);
  EXPECT_NEAR(event.logprob, std::log(0.1), 1e-6);
  ASSERT_EQ(event.top.size(), 2);
  EXPECT_EQ(event.top[1].token, 600);
  EXPECT_NEAR(event.top[1].logprob, std::log(0.3), 1e-6);
}

TEST(Sampler, RefusesLogitsThatAreNotNumbers) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    std::vector<float> row = logits();
    row.back() = bad;
    EXPECT_FALSE(Sampler().load(row));
  }
}

TEST(Logits, TheLargestAreThoseOfAStableSort) {
  std::vector<float> values(5000);
  for (int at = 0; at < 5000; ++at) values[at] = static_cast<float>(at * 7919 % 613);
  std::vector<TokenId> sorted(values.size());
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::stable_sort(sorted, std::greater(), [&](TokenId token) { return values[token]; });
  for (const int count : {0, 1, 20, 700, 5000}) {
    std::vector<TokenId> found;
    find_largest(values, count, found);
    EXPECT_EQ(found, std::vector(sorted.begin(), sorted.begin() + count));
  }
}

TEST(Logits, AShareKeepsWhatAStableSortWould) {
  // Flat, peaked, and with few distinct weights. None is so small that adding it to the rest would round.
  for (const auto& [levels, depth] : {std::pair{100'003, 1.0}, {100'003, 12.0}, {7, 3.0}, {1, 1.0}}) {
    std::vector<float> weights(5003);
    for (int at = 0; at < 5003; ++at)
      weights[at] = static_cast<float>(std::exp(-depth * (at * 7919 % levels) / levels));
    std::vector<TokenId> sorted;
    find_largest(weights, 5003, sorted);
    for (const double share : {0.0, 0.001, 0.5, 0.9, 0.99999}) {
      std::vector<float> expected(weights.size());
      const double wanted = share * sum(weights);
      double mass = 0;
      for (auto token = sorted.begin(); mass == 0 || mass < wanted; ++token) mass += expected[*token] = weights[*token];
      std::vector<float> kept = weights;
      std::vector<float> scratch;
      keep_share(kept, share, scratch);
      EXPECT_TRUE(kept == expected) << levels << " levels, " << depth << " deep, a share of " << share;
    }
  }
}

TEST(Logits, TheFirstOfTheHighestIsFoundAnywhere) {
  for (const int place : {0, 63, 64, 191, 192, 198}) {
    std::vector<float> values(200, -1);
    values[place] = values[199] = 0;
    EXPECT_EQ(find_highest(values, 0), place);
  }
}

}  // namespace
}  // namespace quire
