// What the engine accepts at start-up and from requests, and how requests end.

#include <thread>

#include <gmock/gmock.h>

#include "engine/harness.h"

namespace quire::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

std::string refusal(const EngineOptions& options) {
  return error_of([&] { Engine engine(tiny_model("llama"), options); });
}

/// Failure 4.
TEST(StartUp, APoolTooSmallForOneRequestIsRefusedWithBothNumbersAndBothFlags) {
  EXPECT_THAT(refusal({.max_context = 1001, .cache_memory = 100'000}),
              AllOf(HasSubstr("100000 bytes"), HasSubstr("1001 tokens"), HasSubstr("--cache-memory"),
                    HasSubstr("--max-context")));
}

class SmallestPool : public ::testing::TestWithParam<const char*> {};

/// Failure 4.
TEST_P(SmallestPool, ServesTwoRequestsOfTheFullContext) {
  const std::filesystem::path model = tiny_model(GetParam());
  // The second starts inside a page of the first, and so needs one to copy into.
  std::vector requests{request_for(random_tokens(990, 1), 11), request_for(random_tokens(995, 1), 6)};
  for (EngineOptions options :
       {EngineOptions{}, {.prefix_cache = false, .kv_bits = 4}, {.kv_bits = 8, .max_kv_size = 100, .keep = 33}}) {
    options.max_context = 1001;
    const std::size_t smallest = smallest_pool(model, options);
    options.cache_memory = smallest - 1;
    EXPECT_THAT(error_of([&] { Engine engine(model, options); }), HasSubstr("--cache-memory"));
    options.cache_memory = smallest;
    Engine engine(model, options);
    const std::vector<StreamUpdate> replies = run_together(engine, requests);
    const std::vector<StreamUpdate> cold = run_cold(model, options, requests);
    EXPECT_EQ(replies[0].tokens.size() + replies[1].tokens.size(), 17);
    EXPECT_EQ(replies[0].tokens, cold[0].tokens);
    EXPECT_EQ(replies[1].tokens, cold[1].tokens);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, SmallestPool,
                         ::testing::Values("llama", "mistral", "qwen2", "qwen3", "gemma3", "gpt_oss", "qwen3_5", "lfm2",
                                           "glm_moe_dsa", "gemma4", "mixtral", "ministral3", "smollm3", "phi3",
                                           "granite", "granite_hybrid", "nemotron_h_moe", "lfm2_moe", "qwen3_next",
                                           "glm4_moe", "minimax_m2", "deepseek_v3", "deepseek_v32"),
                         [](const auto& test) { return std::string(test.param); });

TEST(StartUp, WindowsAndBoundsNeedOnlyWhatTheyKeep) {
  EXPECT_EQ(smallest_pool(tiny_model("mistral"), {.max_context = 2000}),
            smallest_pool(tiny_model("mistral"), {.max_context = 200}));
  EXPECT_EQ(smallest_pool(tiny_model("llama"), {.max_context = 1'000'000, .max_kv_size = 64}),
            smallest_pool(tiny_model("llama"), {.max_context = 200, .max_kv_size = 64}));
}

TEST(StartUp, WithoutTheFlagTheContextIsWhatThePoolHolds) {
  const std::size_t pool = smallest_pool(tiny_model("llama"), {.max_context = 320});
  EXPECT_EQ(Engine(tiny_model("llama"), {.cache_memory = pool}).info().max_context, 320);
  EXPECT_EQ(Engine(tiny_model("llama"), {}).info().max_context, 2048);
}

TEST(StartUp, ImpossibleSettingsAreRefusedByName) {
  EXPECT_THAT(refusal({.kv_bits = 3}), HasSubstr("--kv-bits is 3"));
  EXPECT_THAT(refusal({.max_kv_size = 4}), AllOf(HasSubstr("--keep 4"), HasSubstr("--max-kv-size 4")));
  EXPECT_THAT(refusal({.max_context = 5000}), AllOf(HasSubstr("--max-context 5000"), HasSubstr("2048")));
  EXPECT_THAT(refusal({.cache_memory = std::size_t{1} << 60}), HasSubstr("--cache-memory"));
  EXPECT_THAT(refusal({.cache_memory = 0}), HasSubstr("--cache-memory"));
  EXPECT_THAT(refusal({.threads = 0}), HasSubstr("--threads"));
  EXPECT_THAT(refusal({.max_num_seqs = -1}), HasSubstr("--max-num-seqs"));
  EXPECT_THAT(refusal({.prefill_step_size = 0}), HasSubstr("--prefill-step-size"));
}

TEST(Requests, BadValuesAreRefusedByField) {
  Engine engine(tiny_model("llama"), {.max_context = 10});
  const std::vector<std::pair<EngineRequest, const char*>> cases{
      {{}, "'prompt'"},
      {{.prompt = {-1}}, "'prompt'"},
      {{.prompt = {1 << 20}}, "'prompt'"},
      {{.prompt = random_tokens(11, 1)}, "maximum context length is 10 tokens, but the prompt has 11 tokens"},
      {{{1}, {.temperature = -1}}, "'temperature'"},
      {{{1}, {.temperature = NAN}}, "'temperature'"},
      {{{1}, {.top_k = -2}}, "'top_k'"},
      {{{1}, {.top_p = 1.5}}, "'top_p'"},
      {{{1}, {.repetition_penalty = 0}}, "'repetition_penalty'"},
      {{{1}, {.logit_bias = {{1 << 20, 1}}}}, "'logit_bias'"},
      {{.prompt = {1}, .max_tokens = -1}, "'max_tokens'"},
      {{.prompt = {1}, .max_tokens = 1, .min_tokens = 2}, "'min_tokens'"},
      {{.prompt = {1}, .chat = {.messages = {TokenIndex(2)}}}, "'chat.messages'"},
      {{.prompt = {1, 1}, .chat = {.messages = {TokenIndex(2), TokenIndex(1)}}}, "'chat.messages'"},
      {{.prompt = {1}, .chat = {.generation_prompt = TokenIndex(-1)}}, "'chat.generation_prompt'"},
      {{.prompt = {1}, .logprobs = 21}, "'logprobs'"}};
  for (const auto& bad : cases) EXPECT_THAT(error_of([&] { engine.submit(bad.first); }), HasSubstr(bad.second));
  EXPECT_EQ(engine.stats().waiting, 0);
}

TEST(Requests, MaxTokensIsACeilingAndTheContextIsAnother) {
  Engine engine(tiny_model("llama"), {.max_context = 50});
  for (const int prompt : {45, 49, 50}) {
    const StreamUpdate reply = run(engine, request_for(random_tokens(prompt, 1), 32'000));
    EXPECT_EQ(reply.finish, FinishReason::length);
    EXPECT_EQ(reply.tokens.size(), 50 - prompt);
  }
}

TEST(Requests, AnEndTokenEndsTheReplyOnceMinTokensAllowsIt) {
  Engine engine(tiny_model("llama"), {});
  const TokenId end = engine.info().generation.end_tokens.at(0);
  EngineRequest request{.prompt = {5}, .sampling = {.logit_bias = {{end, 100}}}, .max_tokens = 9, .min_tokens = 3};
  const StreamUpdate reply = run(engine, request);
  EXPECT_EQ(reply.finish, FinishReason::stop);
  ASSERT_EQ(reply.tokens.size(), 4);
  EXPECT_EQ(reply.tokens.back(), (TokenEvent{.token = end, .ends_reply = true}));
  request.ignore_eos = true;
  EXPECT_EQ(run(engine, request).tokens.size(), 9);
}

TEST(Requests, ABoundedStreamRunsPastTheModelsContext) {
  Engine engine(tiny_model("llama"), {.max_context = 5000, .max_kv_size = 64});
  EXPECT_EQ(run(engine, request_for(random_tokens(2500, 1), 9999)).tokens.size(), 2500);
}

TEST(Requests, AFullQueueRefusesAndThenRecovers) {
  Engine engine(tiny_model("llama"), {.max_num_seqs = 1, .max_queue = 1});
  // Nobody reads these, so they stay open.
  std::vector<Stream> open = engine.submit({request_for({1}, 2000), request_for({2}, 2000)});
  EXPECT_THAT(error_of([&] { engine.submit(request_for({3}, 1)); }), HasSubstr("queue is full"));
  open[0].cancel();
  EXPECT_EQ(open[0].drain().finish, FinishReason::cancelled);
  EXPECT_EQ(run(engine, request_for({3}, 1)).tokens.size(), 1);
}

TEST(Requests, WithoutThePrefixCacheNothingStaysBehind) {
  Engine engine(tiny_model("gemma3"), {.prefix_cache = false});
  for (const StreamUpdate& reply : run_together(engine, std::vector(3, request_for(random_tokens(200, 1), 5)))) {
    EXPECT_EQ(reply.cached_tokens, 0);
  }
  EXPECT_EQ(engine.stats().free_bytes, engine.stats().total_bytes);
}

TEST(RequestCharge, IsKeptUntilTheEngineHasFreedTheRequest) {
  Engine engine(tiny_model("llama"), {.threads = 1, .cache_memory = 4 << 20});
  EngineRequest request = request_for(random_tokens(5, 1), 1500);  // More than can wait unread.
  request.ignore_eos = true;
  request.charge = std::make_shared<int>();
  const std::weak_ptr<const void> charge = request.charge;
  {
    const Stream stream = engine.submit(std::move(request));
    EXPECT_FALSE(charge.expired());
  }
  while (!charge.expired()) std::this_thread::yield();
}

}  // namespace
}  // namespace quire::testing
