// Sequences that pass from LongRoPE's short factors to its long ones. The tiny Phi-3's limit is 64 tokens.

#include <gtest/gtest.h>

#include "engine/harness.h"

namespace quire::testing {
namespace {

/// Prompts with one start, on both sides of the limit. All but the first reply end beyond it.
std::vector<EngineRequest> requests_around_the_limit() {
  std::vector<EngineRequest> requests;
  for (const int length : {20, 40, 63, 64, 65, 70}) {
    requests.push_back(request_for(random_tokens(length, 1), 30, length));
  }
  return requests;
}

TEST(LongRope, EachTokenOfAReplyIsDrawnAsAfterAPromptOfTheTokensBeforeIt) {
  Engine engine(tiny_model("phi3"), {.prefix_cache = false});
  std::vector<TokenId> tokens = random_tokens(60, 1);
  const StreamUpdate reply = run(engine, request_for(tokens, 10));
  ASSERT_EQ(reply.tokens.size(), 10);
  EXPECT_EQ(engine.stats().computed_tokens, 64 + 69);
  for (const TokenEvent& event : reply.tokens) {
    EXPECT_EQ(run(engine, request_for(tokens, 1)).tokens, std::vector{event}) << tokens.size();
    tokens.push_back(event.token);
  }
}

TEST(LongRope, RepliesThatCrossTheLimitEqualColdInABatchAndFromTheCache) {
  const std::vector<EngineRequest> requests = requests_around_the_limit();
  const std::vector<StreamUpdate> cold = run_cold(tiny_model("phi3"), {}, requests);
  Engine engine(tiny_model("phi3"), {.threads = 2});
  expect_equal(run_together(engine, requests), cold, "batched");
  const std::vector<StreamUpdate> warm = run_together(engine, requests);
  expect_equal(warm, cold, "warm");
  for (std::size_t at = 0; at < warm.size(); ++at) EXPECT_EQ(warm[at].cached_tokens, requests[at].prompt.size() - 1);
  EXPECT_EQ(engine.stats().preemptions, 0);

  engine.clear_cache("");
  EXPECT_EQ(run(engine, requests.back()).cached_tokens, 0);
  EXPECT_EQ(run(engine, requests.front()).cached_tokens, 0);
}

TEST(LongRope, DraftsStopAtTheLimit) {
  std::vector<EngineRequest> requests = requests_around_the_limit();
  for (EngineRequest& request : requests) request.sampling.logit_bias = {{7, 100}};
  Engine engine(tiny_model("phi3"), {});
  expect_equal(run_one_by_one(engine, requests), run_cold(tiny_model("phi3"), {}, requests), "drafted");
  EXPECT_GT(engine.stats().accepted_tokens, 0);
}

TEST(LongRope, StoredKeysServeOnlyTheFactorsThatTurnedThem) {
  const ScratchFolder folder;
  EngineOptions options;
  options.tiers.cache_dir = folder.path();
  const auto restart_and_run = [&](const EngineRequest& request, int cached) {
    Engine engine(tiny_model("phi3"), options);
    const StreamUpdate reply = run(engine, request);
    expect_equal({reply}, run_cold(tiny_model("phi3"), {}, {request}), "from disk");
    EXPECT_EQ(reply.cached_tokens, cached) << request.prompt.size();
    return followed_by(request.prompt, reply);
  };
  for (const auto& [length, cached] : {std::pair{50, 0}, {70, 0}, {50, 49}, {70, 69}}) {
    restart_and_run(request_for(random_tokens(length, 1), 5), cached);
  }

  // A reply that crosses the limit leaves both kinds.
  const EngineRequest crossing = request_for(random_tokens(50, 2), 30);
  const std::vector<TokenId> whole = restart_and_run(crossing, 0);
  restart_and_run(request_for(whole, 5), 79);
  restart_and_run(crossing, 49);
}

}  // namespace
}  // namespace quire::testing
