#include <gmock/gmock.h>

#include "engine/harness.h"
#include "sampling/ngram_proposer.h"

namespace quire::testing {
namespace {

std::vector<TokenId> draft_after(NgramProposer& proposer, const std::vector<TokenId>& tokens, int most = 4) {
  Draft draft;
  proposer.propose(tokens, most, draft);
  return {draft.tokens.begin(), draft.tokens.begin() + draft.size};
}

std::vector<TokenId> first_draft(const std::vector<TokenId>& tokens, int reach = kUnlimited) {
  NgramProposer proposer(reach);
  return draft_after(proposer, tokens);
}

TEST(NgramProposer, ProposesWhatFollowedTheLongestAndThenTheLatestMatch) {
  using ::testing::ElementsAre;
  EXPECT_THAT(first_draft({1, 2, 3, 4, 5, 9, 2, 7, 1, 2}), ElementsAre(3, 4, 5, 9));
  EXPECT_THAT(first_draft({2, 3, 4, 2, 5, 6, 7, 8, 2}), ElementsAre(5, 6, 7, 8));
  EXPECT_THAT(first_draft({7, 1, 2, 1, 2}), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(first_draft({1, 2, -1, -1, 3, 1}), ElementsAre(2));  // An image cannot be drafted.
  EXPECT_THAT(first_draft({1, 2, 3}), ElementsAre());
  EXPECT_THAT(first_draft({1, 2, 3, 4, 1}, 3), ElementsAre());
}

TEST(NgramProposer, ChancesFollowHowEarlierDraftsFared) {
  const auto chance_after = [](const std::vector<TokenId>& text) {
    NgramProposer proposer(kUnlimited);
    Draft draft;
    for (std::size_t end = 100; end <= text.size(); ++end) proposer.propose(std::span(text).first(end), 1, draft);
    return draft.size == 1 ? draft.chances[0] : -1;
  };
  std::vector<TokenId> copied;
  std::vector<TokenId> varied;
  for (TokenId at = 0; at < 400; ++at) {
    copied.push_back(at % 50);
    varied.push_back(at % 20 == 0 ? 100 + at : at % 20);
  }
  EXPECT_GT(chance_after(copied), 0.97);
  EXPECT_THAT(chance_after(varied), ::testing::FloatNear(0.75, 0.1));  // One in four is wrong, after 16 that match.
}

/// A model, its KV bits, and whether it is bounded.
class Speculation : public ::testing::TestWithParam<std::tuple<const char*, int, bool>> {
 protected:
  /// The bias has the reply mostly repeat one token, so that drafts are right for a while and then wrong.
  static std::vector<EngineRequest> repetitive_requests() {
    std::vector<EngineRequest> requests;
    for (unsigned seed = 0; seed < 4; ++seed) {
      EngineRequest& request = requests.emplace_back(request_for(random_tokens(29 + seed, seed), 300, seed));
      request.sampling.logit_bias = {{7, 100}};
      request.sampling.temperature = std::array{0.0F, 10.0F, 12.0F, 15.0F}[seed];
      request.sampling.frequency_penalty = seed == 2 ? 0.01F : 0;
    }
    return requests;
  }
};

TEST_P(Speculation, ChangesNoBitAndLeavesOnlyTrueTokensInTheCache) {
  const auto [name, bits, bounded] = GetParam();
  EngineOptions options{.threads = 2, .max_context = 340, .kv_bits = bits};
  if (bounded) options.max_kv_size = 70;
  const std::vector<EngineRequest> requests = repetitive_requests();
  const std::vector<StreamUpdate> cold = run_cold(tiny_model(name), options, requests);

  Engine engine(tiny_model(name), options);
  expect_equal(run_one_by_one(engine, requests), cold, "alone");
  const EngineStats stats = engine.stats();
  EXPECT_GT(stats.accepted_tokens, 0);
  EXPECT_GT(stats.drafted_tokens, stats.accepted_tokens);
  EXPECT_EQ(stats.generated_tokens, 4 * 300);
  EXPECT_EQ(stats.computed_tokens, stats.prompt_tokens + 4 * 299);

  // One sequel goes on from each reply. The other repeats a token where the reply did not, as a wrong draft token did.
  for (std::size_t at = 0; at < requests.size(); ++at) {
    const std::vector<TokenId> whole = followed_by(requests[at].prompt, cold[at]);
    const auto turn = std::adjacent_find(whole.begin() + 60, whole.end() - 2, std::not_equal_to());
    std::vector<TokenId> drafted(whole.begin(), turn + 1);
    drafted.insert(drafted.end(), 3, *turn);
    const std::vector sequels{request_for(whole, 3), request_for(drafted, 3)};
    const std::vector<StreamUpdate> replies = run_one_by_one(engine, sequels);
    expect_equal(replies, run_cold(tiny_model(name), options, sequels), "a sequel");
    EXPECT_EQ(replies[0].cached_tokens, whole.size() - 1);
    EXPECT_GT(replies[1].cached_tokens, 0);
  }
  expect_equal(run_together(engine, requests), cold, "batched");

  options.cache_memory = smallest_pool(tiny_model(name), options);
  Engine tight(tiny_model(name), options);
  expect_equal(run_together(tight, requests), cold, "in the smallest pool");
  EXPECT_EQ(tight.stats().used_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Families, Speculation,
                         ::testing::Values(std::tuple{"llama", 16, false}, std::tuple{"gpt_oss", 8, true},
                                           std::tuple{"gemma4", 4, false}, std::tuple{"qwen3_5_moe", 16, false},
                                           std::tuple{"qwen3_5", 8, true}, std::tuple{"lfm2", 16, false},
                                           std::tuple{"glm_moe_dsa", 8, true}),
                         [](const auto& test) { return std::get<0>(test.param); });

TEST(Speculating, AReplyThatStopsInsideADraftIsCachedUpToItsLastToken) {
  for (const char* name : {"llama", "qwen3_5"}) {
    EngineRequest request = request_for(std::vector<TokenId>(40, 7), 100);
    request.sampling = {.temperature = 0, .logit_bias = {{7, 60}, {8, 100}}};
    request.stop_tokens = {8};
    request.min_tokens = 50;
    Engine engine(tiny_model(name), {});
    const StreamUpdate reply = run(engine, request);
    EXPECT_EQ(reply.finish, FinishReason::stop);
    EXPECT_EQ(reply.tokens, run_cold(tiny_model(name), {}, {request})[0].tokens);
    EXPECT_GT(engine.stats().accepted_tokens, 0);

    const EngineRequest sequel = request_for(followed_by(request.prompt, reply), 3);
    const StreamUpdate warm = run(engine, sequel);
    EXPECT_EQ(warm.cached_tokens, 90);
    expect_equal({warm}, run_cold(tiny_model(name), {}, {sequel}), name);
  }
}

TEST(Speculating, CanBeTurnedOff) {
  EngineRequest request = request_for(std::vector<TokenId>(40, 7), 100);
  request.sampling.logit_bias = {{7, 100}};
  Engine engine(tiny_model("llama"), {.speculate = Speculate::off});
  run(engine, request);
  EXPECT_EQ(engine.stats().drafted_tokens, 0);
}

}  // namespace
}  // namespace quire::testing
