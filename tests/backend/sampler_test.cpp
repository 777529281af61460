// The sampler's rules, on every backend.

#include <gmock/gmock.h>

#include "backend/sampling_rig.h"
#include "spec/constraint.h"

namespace quire::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

class Sampler : public Operations {};

/// Tokens 0, 300, 600 and 900 have these chances, and the rest next to none.
constexpr std::array kChances{0.1, 0.4, 0.3, 0.2};
constexpr int kSpacing = 300;
constexpr int kVocabulary = 1000;

constexpr SamplerSettings kGreedy{.temperature = 0};

Floats four_likely_tokens() {
  Floats row(kVocabulary, -60);
  for (int at = 0; at < 4; ++at) row[at * kSpacing] = static_cast<float>(std::log(kChances[at]) + 5);
  return row;
}

/// The random numbers are evenly spaced, so each share is right to within one draw.
void expect_shares(SamplingRig& rig, const SamplerSettings& settings, std::vector<double> expected,
                   const std::optional<SamplerState>& state = {}) {
  constexpr int kDraws = 100;
  std::vector<SamplingRig::Sequence> sequences(kDraws, {.settings = settings, .state = state});
  for (int draw = 0; draw < kDraws; ++draw) sequences[draw].rows[0].uniform = (draw + 0.5) / kDraws;
  std::vector<double> shares(4);
  for (const std::vector<SampledRow>& rows : rig.sample(sequences)) {
    const TokenId token = rows[0].token;
    ASSERT_TRUE(token % kSpacing == 0 && expected[token / kSpacing] > 0) << token;
    shares[token / kSpacing] += 1.0 / kDraws;
  }
  const double total = std::accumulate(expected.begin(), expected.end(), 0.0);
  for (double& share : expected) share /= total;
  EXPECT_THAT(shares, Pointwise(DoubleNear(1.0 / kDraws), expected));
}

TEST_P(Sampler, DrawsInProportionAtEachTemperature) {
  SamplingRig rig(GetParam(), {four_likely_tokens()});
  expect_shares(rig, {}, {1, 4, 3, 2});
  expect_shares(rig, {.temperature = 0.5}, {1, 16, 9, 4});
  expect_shares(rig, {.temperature = 0}, {0, 1, 0, 0});
  expect_shares(rig, {.temperature = 1e-40F}, {0, 1, 0, 0});
}

TEST_P(Sampler, FiltersKeepJustTheLikeliest) {
  SamplingRig rig(GetParam(), {four_likely_tokens()});
  expect_shares(rig, {.top_k = 2}, {0, 4, 3, 0});
  expect_shares(rig, {.top_k = 1 << 30}, {1, 4, 3, 2});
  expect_shares(rig, {.top_p = 0.75}, {0, 4, 3, 2});
  expect_shares(rig, {.top_p = 0}, {0, 1, 0, 0});
  expect_shares(rig, {.min_p = 0.6F}, {0, 4, 3, 0});
  // Top-p counts within what top-k has left: 7 / 9 is past 0.75.
  expect_shares(rig, {.top_k = 3, .top_p = 0.75}, {0, 4, 3, 0});
}

TEST_P(Sampler, OfEqualTokensTheLowerIdsAreKept) {
  Floats row(kVocabulary, -60);
  for (int at = 0; at < 4; ++at) row[at * kSpacing] = at == 0 ? -0.0F : 0.0F;
  SamplingRig rig(GetParam(), {row});
  expect_shares(rig, kGreedy, {1, 0, 0, 0});
  expect_shares(rig, {.top_k = 3}, {1, 1, 1, 0});
  expect_shares(rig, {.top_p = 0.4F}, {1, 1, 0, 0});
  expect_shares(rig, {.top_k = 3, .top_p = 0.6F}, {1, 1, 0, 0});
  const SampledRow scored = rig.sample({{.logprobs = 6}})[0][0];
  std::vector<TokenId> top;
  for (const TokenLogit& one : scored.top) top.push_back(one.token);
  EXPECT_THAT(top, ::testing::ElementsAre(0, 300, 600, 900, 1, 2));
}

TEST_P(Sampler, PenaltiesAndBiasShiftTheLogits) {
  SamplingRig rig(GetParam(), {four_likely_tokens()});
  const double e = std::exp(1);
  const std::array prompt{600, 600};
  const std::array reply{300, 300};
  const std::array bias{TokenBias{0, 0.25F}, TokenBias{300, -100}, TokenBias{0, 0.75F}};
  expect_shares(rig, {.presence_penalty = 1}, {1, 4 / e, 3, 2}, SamplerState{.prompt = prompt, .reply = reply});
  expect_shares(rig, {.frequency_penalty = 1}, {1, 4 / e / e, 3, 2}, SamplerState{.prompt = prompt, .reply = reply});
  expect_shares(rig, {.repetition_penalty = 2}, {1, 4, 10 * std::sqrt(0.3 * std::exp(-5)), 2},
                SamplerState{.prompt = prompt});
  expect_shares(rig, {}, {e, 0, 3, 2}, SamplerState{.bias = bias});
  expect_shares(rig, {}, {1, 4, 3, 2});  // The slots still hold that bias.
}

TEST_P(Sampler, ASuppressedTokenIsDrawnOnlyWhereNothingElseIsAllowed) {
  SamplingRig rig(GetParam(), {four_likely_tokens()}, {.first = {300}, .later = {300, 600}});
  const std::array bias{TokenBias{300, 100}};
  SamplingRig::Sequence sequence{.settings = kGreedy, .state = SamplerState{.bias = bias}};
  EXPECT_EQ(rig.draw(sequence), 900);
  sequence.rows = {{.starts_reply = true}};
  EXPECT_EQ(rig.draw(sequence), 600);

  std::vector<std::uint64_t> allowed(mask_words(kVocabulary));
  sequence.rows = {{.mask = 0}};
  set_token(allowed, 600);
  EXPECT_EQ(rig.draw(sequence, allowed), 600);
  set_token(allowed, 39);
  EXPECT_EQ(rig.draw(sequence, allowed), 39);
}

TEST_P(Sampler, StopsAreBannedOnlyInTheRowsThatSaySo) {
  SamplingRig rig(GetParam(), {four_likely_tokens()});
  const std::array stops{300, 600, 300};
  const SamplerState state{.stops = stops};
  EXPECT_EQ(rig.draw({.settings = kGreedy, .rows = {{.bans_stops = true}}, .state = state}), 900);
  EXPECT_EQ(rig.draw({.settings = kGreedy, .state = state}), 300);
}

TEST_P(Sampler, LogprobsAreTheModelsOwn) {
  SamplingRig rig(GetParam(), {four_likely_tokens()});
  const std::array bias{TokenBias{0, 100}};
  const auto results = rig.sample({{.settings = {.temperature = 0.3F},
                                    .rows = {{.draws = false, .next = 900}, {.uniform = 0.5}},
                                    .tokens = {0, 0},
                                    .state = SamplerState{.bias = bias},
                                    .logprobs = 2}});
  const auto logprob = [](const SampledRow& row, float logit) { return logit - row.highest - std::log(row.total); };
  const auto [scored, drawn] = std::pair(results[0][0], results[0][1]);
  EXPECT_EQ(std::pair(scored.token, drawn.token), std::pair(900, 0));
  EXPECT_NEAR(logprob(scored, scored.logit), std::log(0.2), 1e-6);
  EXPECT_NEAR(logprob(drawn, drawn.logit), std::log(0.1), 1e-6);
  ASSERT_EQ(drawn.top.size(), 2);
  EXPECT_EQ(drawn.top[1].token, 600);
  EXPECT_NEAR(logprob(drawn, drawn.top[1].logit), std::log(0.3), 1e-6);
}

TEST_P(Sampler, ARowThatIsNotFiniteFailsAloneAndLeavesTheLastToken) {
  Table table(kVocabulary, four_likely_tokens());
  table[1].back() = NAN;
  table[2].back() = INFINITY;
  table[3].front() = -INFINITY;
  table[300][7] = 9;
  SamplingRig rig(GetParam(), table);
  rig.sample({{kGreedy}, {kGreedy}});
  const auto results = rig.sample({{.tokens = {1}}, {.tokens = {2}}, {.tokens = {3}}, {kGreedy}});
  for (int bad = 0; bad < 3; ++bad) EXPECT_FALSE(results[bad][0].is_finite) << bad;
  EXPECT_TRUE(results[3][0].is_finite);
  EXPECT_EQ(rig.draw({.settings = kGreedy, .tokens = {kLastSampled}, .slot = 1}), 7);
  EXPECT_EQ(rig.draw({.settings = kGreedy, .tokens = {kLastSampled}, .slot = 2}), 300) << "at first it is token 0";
}

TEST_P(Sampler, DraftTokensAreCheckedInOrderAndNoRowAfterAWrongOneCounts) {
  SamplingRig rig(GetParam(), Table(kVocabulary, four_likely_tokens()));
  const SamplerSettings never_twice{.temperature = 0, .presence_penalty = 2};
  const auto results = rig.sample({{.settings = never_twice,
                                    .rows = {{.next = 300}, {.next = 5}, {}},
                                    .tokens = {0, 300, 5},
                                    .state = SamplerState()}});
  EXPECT_EQ(std::pair(results[0][0].token, results[0][1].token), std::pair(300, 600));
  EXPECT_EQ(rig.draw({.settings = never_twice, .has_state = true}), 900);
  EXPECT_EQ(rig.draw({.settings = never_twice, .has_state = true}), 0);
  EXPECT_EQ(rig.draw({.settings = never_twice, .state = SamplerState()}), 300) << "a load replaces the counts";
}

INSTANTIATE_TEST_SUITE_P(Backends, Sampler, testing::kBackends, [](const auto& test) { return test.param; });

}  // namespace
}  // namespace quire::testing
