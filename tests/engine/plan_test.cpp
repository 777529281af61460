// A plan against the engine that then starts, and against what its pool charges.

#include "engine/setup/plan.h"

#include <set>

#include <gtest/gtest.h>

#include "engine/harness.h"
#include "spec/attention_span.h"

namespace quire::testing {
namespace {

namespace fs = std::filesystem;

std::set<std::string> tiny_models() {
  std::set<std::string> names;
  for (const auto& folder : fs::directory_iterator(fixture("models"))) names.insert(folder.path().filename());
  return names;
}

MemoryPlan plan_config(const std::string& name, const EngineOptions& options) {
  return plan_memory(tiny_model(name) / "config.json", options);
}

/// What a prompt leaves in an empty pool, apart from its checkpoints. Those must be of the planned size.
std::size_t charge_for(Engine& engine, int tokens, const MemoryPlan& plan) {
  engine.clear_cache("");
  run(engine, request_for(random_tokens(tokens, 1), 1));
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.checkpoints > 0, plan.state_bytes > 0);
  EXPECT_EQ(stats.checkpoint_bytes, stats.checkpoints * plan.state_bytes);
  return stats.used_bytes + stats.cached_bytes - stats.checkpoint_bytes;
}

class Plan : public ::testing::TestWithParam<std::string> {};

TEST_P(Plan, BytesForEachTokenAreWhatThePoolCharges) {
  for (const int bits : {16, 8, 4}) {
    const EngineOptions options{.threads = 1, .cache_memory = 16 << 20, .kv_bits = bits};
    const MemoryPlan plan = plan_config(GetParam(), options);
    Engine engine(tiny_model(GetParam()), options);
    for (const int tokens : {kPageTokens, 5 * kPageTokens}) {
      EXPECT_EQ(charge_for(engine, tokens, plan), tokens * plan.bytes_per_token) << bits << " bits";
    }
    EXPECT_EQ(plan.cache_bytes, engine.stats().total_bytes);
    EXPECT_EQ(plan.max_context, engine.info().max_context);
  }
}

TEST_P(Plan, WeightsAreWhatTheBackendHolds) {
  constexpr double kAlignment = 1024;
  for (const Quantize quantize : {Quantize::as_stored, Quantize::q4_0, Quantize::q4}) {
    const EngineOptions options{.threads = 1, .quantize = quantize};
    const Engine engine(tiny_model(GetParam()), options);
    // The backend aligns each vector, which shows in so small a model. A config does not say all about a quantised one.
    const auto held = static_cast<double>(engine.info().weight_bytes);
    const bool quantised = GetParam().ends_with("mlx") || GetParam().ends_with("fp8");
    EXPECT_NEAR(plan_memory(tiny_model(GetParam()), options).weight_bytes, held, 0.01 * held + kAlignment);
    EXPECT_NEAR(plan_config(GetParam(), options).weight_bytes, held, (quantised ? 0.06 : 0.01) * held + kAlignment);
    EXPECT_EQ(plan_config(GetParam(), options).weight_format, engine.info().weight_format);
  }
}

TEST_P(Plan, ALongSequenceCostsItsFixedPartsAndItsLastingTokens) {
  for (const std::optional<int> bound : {std::optional<int>(), std::optional(100)}) {
    EngineOptions options{.max_context = 32 * kPageTokens, .max_kv_size = bound};
    options.cache_memory = smallest_pool(tiny_model(GetParam()), options);
    const MemoryPlan plan = plan_config(GetParam(), options);
    const MemoryPlan::Fit fit = plan.fits.back();
    EXPECT_EQ(fit.bytes, plan.state_bytes + plan.window_bytes + fit.tokens * plan.lasting_bytes_per_token);
    EXPECT_EQ(fit.sequences, 1);
    *options.cache_memory -= 1;
    EXPECT_EQ(plan_config(GetParam(), options).fits.back().sequences, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Plan, ::testing::ValuesIn(tiny_models()),
                         [](const auto& test) { return test.param; });

TEST(PlannedSequences, RunTogetherWithoutAPreemptionAndOneMoreDoesNot) {
  constexpr int kLength = 4 * kPageTokens;
  for (const std::size_t extra : {0, 1}) {
    EngineOptions options{.threads = 1, .max_context = kLength, .cache_memory = 320 << 10, .prefix_cache = false};
    std::vector<EngineRequest> requests(plan_config("llama", options).fits.back().sequences + extra);
    for (std::size_t at = 0; at < requests.size(); ++at) requests[at] = request_for(random_tokens(4, at), kLength - 4);
    options.speculate = Speculate::off;  // So that a step is a token.
    Engine engine(tiny_model("llama"), options);
    run_together(engine, requests);
    EXPECT_EQ(engine.stats().steps <= kLength, extra == 0);
  }
}

TEST(PublishedConfigs, AllHaveAPlan) {
  if (!samples()) GTEST_SKIP() << "QUIRE_SAMPLES names no folder of published configs";
  for (const char* folder : {"configs", "more-configs"}) {
    for (const auto& config : fs::directory_iterator(*samples() / folder)) {
      const MemoryPlan plan = plan_memory(config.path(), {.cache_memory = std::size_t{64} << 30});
      EXPECT_GT(plan.weight_bytes, 100 << 20) << config;
      EXPECT_GT(plan.fits.back().sequences, 0) << config;
    }
  }
}

TEST(PublishedConfigs, WeighAsManyParametersAsTheirPublishersSay) {
  if (!samples()) GTEST_SKIP() << "QUIRE_SAMPLES names no folder of published configs";
  for (const auto& [name, billions] : {std::pair{"phi3", 3.82},
                                       {"mistralai--Mixtral-8x7B-v0.1", 46.7},
                                       {"nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", 31.6}}) {
    const MemoryPlan plan = plan_memory(*samples() / "more-configs" / name, {});
    EXPECT_NEAR(static_cast<double>(plan.weight_bytes) / 2e9, billions, billions / 100) << name;
  }
}

}  // namespace
}  // namespace quire::testing
