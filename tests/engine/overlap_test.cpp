// Two steps in flight with real models. The CPU backend takes them too, although an Engine never gives it more than
// one.

#include "backend/cpu/cpu_backend.h"
#include "engine/engine_thread.h"
#include "engine/harness.h"
#include "engine/setup/stored_model.h"
#include "text/grammar/compiler.h"

namespace quire::testing {
namespace {

class OverlappingEngine {
 public:
  OverlappingEngine(const std::filesystem::path& model, const EngineOptions& options)
      : info_(Engine(model, options).info()) {
    const StoredModel stored = StoredModel::open(model);
    Settings settings = settle(options, stored.model());
    settings.pool_blocks = count_blocks(settings.layout, info_.cache_bytes);
    settle_context(settings, options);
    settings.limits.steps_in_flight = 2;
    std::unique_ptr<Backend> backend = make_cpu_backend(threads_);
    LoadedModel loaded = stored.load(*backend, settings.load);
    thread_ = std::make_unique<EngineThread>(std::move(backend), std::move(loaded), settings, options, threads_);
  }

  std::vector<StreamUpdate> run(const std::vector<EngineRequest>& given) {
    std::vector<std::unique_ptr<Request>> requests;
    requests.reserve(given.size());
    for (const EngineRequest& request : given) requests.push_back(std::make_unique<Request>(request, info_));
    std::vector<StreamUpdate> replies;
    for (Stream& stream : thread_->submit(std::move(requests), {})) replies.push_back(stream.drain());
    return replies;
  }

  EngineStats stats() const { return thread_->stats(); }

 private:
  EngineInfo info_;
  ThreadPool threads_{2};
  std::unique_ptr<EngineThread> thread_;
};

void expect_same(const std::vector<StreamUpdate>& replies, const std::vector<StreamUpdate>& cold, const char* how) {
  for (std::size_t at = 0; at < replies.size(); ++at) {
    EXPECT_EQ(replies[at].finish, cold[at].finish) << how << ", request " << at;
    EXPECT_EQ(replies[at].tokens, cold[at].tokens) << how << ", request " << at;
  }
}

class Overlap : public ::testing::TestWithParam<const char*> {
 protected:
  const std::filesystem::path model_ = tiny_model(GetParam());
  EngineOptions options_{.max_context = 160, .cache_memory = 16 << 20, .speculate = Speculate::off};
};

TEST_P(Overlap, ChangesNoBitWithPenaltiesGrammarsScoringDraftsAndPreemption) {
  std::vector<EngineRequest> requests(6);
  for (int seed = 0; seed < 6; ++seed) requests[seed] = request_for(random_tokens(20 + 9 * seed, seed), 90, seed);
  requests[0].sampling = {.repetition_penalty = 1.3F, .presence_penalty = 0.5F, .frequency_penalty = 0.2F};
  requests[1].sampling = {.temperature = 12, .frequency_penalty = 0.01F, .logit_bias = {{7, 100}}};
  requests[2].constraint =
      GrammarCompiler(Tokenizer::load(model_)).compile(grammar::repeat(grammar::literal("ab, "), 9, 12));
  requests[3].sampling.logit_bias = {{8, 100}};
  requests[3].stop_tokens = {8};
  requests[3].min_tokens = 40;
  requests[4].score_prompt = true;
  const std::vector<StreamUpdate> cold = run_cold(model_, options_, requests);

  options_.prefill_step_size = 13;
  OverlappingEngine engine(model_, options_);
  expect_same(engine.run(requests), cold, "batched");
  EXPECT_GT(engine.stats().overlapped_steps, engine.stats().steps * 3 / 4);

  options_.speculate = Speculate::lookup;
  OverlappingEngine speculating(model_, options_);
  for (std::size_t at = 0; at < requests.size(); ++at)
    expect_same(speculating.run({requests[at]}), {cold[at]}, "alone");
  EXPECT_GT(speculating.stats().accepted_tokens, 0);
  EXPECT_GT(speculating.stats().overlapped_steps, 0);

  options_.cache_memory = smallest_pool(model_, options_) + 2 * state_bytes(model_, options_);
  OverlappingEngine tight(model_, options_);
  expect_same(tight.run(requests), cold, "in a small pool");
  EXPECT_GT(tight.stats().preemptions, 0);
}

TEST_P(Overlap, AReplyThatStopsWastesOneRowAndItsNextTurnReusesAllBeforeThat) {
  for (const int length : {23, 24, 25}) {  // The wasted row lies at either side of a page's end.
    EngineRequest first = request_for(random_tokens(40, length), 100);
    first.sampling.logit_bias = {{8, 100}};
    first.stop_tokens = {8};
    first.min_tokens = length - 1;
    OverlappingEngine engine(model_, options_);
    const StreamUpdate reply = engine.run({first})[0];
    ASSERT_EQ(reply.tokens.size(), length);

    std::vector<TokenId> chat = followed_by(first.prompt, reply);
    chat.insert(chat.end(), {3, 4, 5});
    const std::vector next{request_for(chat, 5)};
    const std::vector<StreamUpdate> warm = engine.run(next);
    EXPECT_EQ(warm[0].cached_tokens, 40 + length - 1);
    expect_equal(warm, run_cold(model_, options_, next), "the next turn");
    EXPECT_EQ(engine.stats().computed_tokens, chat.size() + 4);
    EXPECT_EQ(engine.stats().steps, length + 1 + 5);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Overlap, ::testing::Values("llama", "gpt_oss", "qwen3_5", "glm_moe_dsa"),
                         [](const auto& test) { return test.param; });

// The tiny Phi-3 changes its factors after 64 tokens.
TEST(OverlapWithLongRope, NoRowIsPlannedAheadAcrossTheLimit) {
  const EngineOptions options{.max_context = 160, .cache_memory = 16 << 20, .speculate = Speculate::off};
  std::vector<EngineRequest> requests;
  for (const int length : {20, 50, 63, 64, 65}) requests.push_back(request_for(random_tokens(length, 1), 30, length));
  requests[1].sampling.frequency_penalty = 0.2F;
  OverlappingEngine engine(tiny_model("phi3"), options);
  expect_equal(engine.run(requests), run_cold(tiny_model("phi3"), options, requests), "overlapped");
  EXPECT_GT(engine.stats().overlapped_steps, 0);
}

}  // namespace
}  // namespace quire::testing
