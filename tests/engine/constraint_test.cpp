#include <nlohmann/json.hpp>

#include "engine/harness.h"
#include "text/grammar/compiler.h"
#include "text/grammar/thinking_budget.h"

namespace quire::testing {
namespace {

class Constrained : public ::testing::Test {
 protected:
  EngineRequest request_under(const grammar::Rule& rule) const {
    return {.prompt = {5, 6, 7}, .max_tokens = 40, .constraint = compiler_.compile(rule), .logprobs = 2};
  }

  /// With its special tokens.
  std::string text_of(const StreamUpdate& reply) const { return tokenizer_.decode(followed_by({}, reply)); }

  std::string reply_to(const EngineRequest& request, FinishReason finish = FinishReason::stop) {
    const StreamUpdate reply = run(engine_, request);
    EXPECT_EQ(reply.finish, finish);
    return text_of(reply);
  }

  TokenId id(std::string_view spelling) const { return tokenizer_.find(spelling).value(); }

  Engine engine_{tiny_model("llama"), {.threads = 1}};
  const Tokenizer& tokenizer_ = engine_.tokenizer();
  const GrammarCompiler compiler_{tokenizer_};
  const grammar::Rule two_to_five_ = grammar::repeat(grammar::literal("7"), 2, 5);
};

TEST_F(Constrained, RepliesAreTheSameInAnyBatchPreemptedOrSpeculated) {
  const Json schema =
      Json::parse(R"({"type": "array", "minItems": 5, "items": {"type": "object", "required": ["name", "size"],
      "properties": {"name": {"type": "string", "maxLength": 6}, "size": {"enum": ["small", "large"]}}}})");
  std::vector<EngineRequest> requests;
  for (unsigned seed = 0; seed < 6; ++seed) {
    EngineRequest& request = requests.emplace_back(request_for(random_tokens(9 + seed, seed), 100, seed));
    request.sampling.temperature = seed == 1 ? 0 : 1.5F;
    request.sampling.top_k = seed == 2 ? 5 : 0;
    request.sampling.top_p = seed == 3 ? 0.8F : 1;
    if (seed > 0) request.constraint = compiler_.compile(grammar::json_value(schema, {.canonical = true}));
  }
  EngineOptions options{.threads = 2, .max_context = 128, .speculate = Speculate::off};
  const std::vector<StreamUpdate> cold = run_cold(tiny_model("llama"), options, requests);
  EXPECT_TRUE(text_of(cold[3]).starts_with(R"([{"name": ")"));

  options.speculate = Speculate::lookup;
  Engine engine(tiny_model("llama"), options);
  expect_equal(run_one_by_one(engine, requests), cold, "speculated");
  EXPECT_GT(engine.stats().accepted_tokens, 0);
  expect_equal(run_together(engine, requests), cold, "batched");

  options.cache_memory = smallest_pool(tiny_model("llama"), options);
  Engine tight(tiny_model("llama"), options);
  expect_equal(run_together(tight, requests), cold, "preempted");
  EXPECT_GT(tight.stats().preemptions, 0);
}

TEST_F(Constrained, LogprobsAreTheModelsOwn) {
  const EngineRequest request = request_under(grammar::literal("7 8 9"));
  const StreamUpdate reply = run(engine_, request);
  const StreamUpdate scored = run(engine_, scoring(followed_by(request.prompt, reply)));
  ASSERT_EQ(reply.tokens.size(), 6);
  for (std::size_t at = 0; at < reply.tokens.size(); ++at)
    EXPECT_EQ(reply.tokens[at].logprob, scored.tokens[at + 2].logprob);
}

TEST_F(Constrained, NoBiasBringsATokenThatIsRuledOut) {
  EngineRequest request = request_under(two_to_five_);
  request.sampling.logit_bias = {{id("<|im_end|>"), 100}, {id("x"), 100}, {id("7"), -100}};
  EXPECT_EQ(reply_to(request), "77<|im_end|>");
}

TEST_F(Constrained, MinTokensAndIgnoreEosPutOffTheEndOnlyAsFarAsTheGrammarGoes) {
  EngineRequest request = request_under(two_to_five_);
  request.sampling.logit_bias = {{id("<|im_end|>"), 100}};
  request.min_tokens = 3;
  EXPECT_EQ(reply_to(request), "777<|im_end|>");
  request.min_tokens = 30;
  EXPECT_EQ(reply_to(request), "77777<|im_end|>");
  request.min_tokens = 0;
  request.ignore_eos = true;
  EXPECT_EQ(reply_to(request), "77777<|im_end|>");
  request.max_tokens = 1;
  EXPECT_EQ(reply_to(request, FinishReason::length), "7");
}

TEST_F(Constrained, ARequestsStopTokenEndsTheReplyWhereItMayComeOrTheGrammarMayEnd) {
  EngineRequest request = request_under(two_to_five_);
  request.stop_tokens = {id("<|im_start|>")};
  request.sampling.logit_bias = {{id("<|im_start|>"), 100}};
  EXPECT_EQ(reply_to(request), "77<|im_start|>");

  request = request_under(grammar::literal("1,2,3"));
  request.stop_tokens = {id(",")};
  EXPECT_EQ(reply_to(request), "1,");
  request.min_tokens = 2;
  EXPECT_EQ(reply_to(request), "1,2,");
}

TEST_F(Constrained, ABudgetChangesNothingUntilItIsSpent) {
  EngineRequest request = request_for({5, 6, 7}, 20);
  std::vector<TokenId> expected = followed_by({}, run(engine_, request));
  expected.resize(9);
  for (const TokenId token : tokenizer_.encode("</t>")) expected.push_back(token);
  request.constraint = limit_thinking(tokenizer_, {9, "", "</t>", "</t>"}, nullptr);
  std::vector<TokenId> reply = followed_by({}, run(engine_, request));
  EXPECT_EQ(reply.size(), 20);
  reply.resize(expected.size());
  EXPECT_EQ(reply, expected);
}

TEST_F(Constrained, AReplyThatIsStuckEndsAndOthersGoOn) {
  const EngineRequest endless = request_under(grammar::repeat(grammar::maybe(grammar::literal("a")), 0, 1'000'000'000));
  const std::vector<StreamUpdate> replies = run_together(engine_, {endless, request_under(two_to_five_)});
  EXPECT_EQ(replies[0].finish, FinishReason::stuck);
  EXPECT_EQ(replies[1].finish, FinishReason::stop);
}

}  // namespace
}  // namespace quire::testing
