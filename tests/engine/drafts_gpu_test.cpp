#include <gmock/gmock.h>

#include "engine/drafts.h"
#include "engine/gpus.h"
#include "engine/setup/plan.h"

namespace quire::testing {
namespace {

class GpuDrafts : public GpuTest {
 protected:
  /// Gives the engine's figures. Only half of its tokens are sure of drafts: in the batch, prefill may take their room.
  EngineStats expect_cold_bits(const std::filesystem::path& model, const EngineOptions& cold_options) const {
    const std::vector requests =
        with_forced_drafts({request_for(random_tokens(5, 1), 12), request_for(random_tokens(27, 2), 12)});
    const std::vector<StreamUpdate> cold = run_cold(model, cold_options, requests);
    Engine engine(model, options_);
    expect_equal(run_together(engine, requests), cold, "batched");
    expect_hits(run_one_by_one(engine, requests), requests, cold, "warm");
    return engine.stats();
  }

  /// The most of a GPU that leaves some layers to the CPU.
  std::size_t memory_for_a_cut(const std::filesystem::path& model) const {
    return plan_memory(model, options_, PlanEffort::thorough).least_gpu_memory.value_or(0) - 1024;
  }

  EngineOptions options_{.device = GetParam(),
                         .threads = 1,
                         .max_context = 64,
                         .cache_memory = 1 << 20,
                         .max_num_seqs = 2,
                         .prefill_step_size = 32};
};

TEST_P(GpuDrafts, AModelThatIsItsOwnDraftIsRightAndChangesNoBit) {
  for (const char* name : {"gpt_oss", "qwen3_5", "deepseek_v32"}) {
    options_.draft_model = tiny_model(name);
    const EngineStats stats = expect_cold_bits(tiny_model(name), options_);
    EXPECT_GT(stats.accepted_tokens, stats.generated_tokens / 4) << name;
    EXPECT_EQ(stats.accepted_tokens, stats.drafted_tokens) << name;
  }
}

TEST_P(GpuDrafts, ADraftWithAnIndexerAndOtherBlocksChangesNoBit) {
  options_.draft_model = tiny_model("deepseek_v32");
  EXPECT_GT(expect_cold_bits(tiny_model("gemma3_siglip"), options_).drafted_tokens, 0);
  options_.draft_model = tiny_model("gemma4");
  EXPECT_GT(expect_cold_bits(tiny_model("glm4_moe_lite"), options_).drafted_tokens, 0);
}

TEST_P(GpuDrafts, AnMtpLayerGivesTheReferencesLogitsAndChangesNoBit) {
  for (const char* name : {"qwen3_5_moe", "glm4_moe_lite"}) {
    const ModelWithMtp model(name);
    EXPECT_LT(worst_mtp_error(model.path(), name, options_), 2 * kMtpTolerance);
    EXPECT_GT(expect_cold_bits(model.path(), options_).drafted_tokens, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, GpuDrafts, ::testing::Values(kCuda, kVulkan), name_of_device);

class CudaDrafts : public GpuDrafts {};

TEST_P(CudaDrafts, RunOnTheGpuOfAModelThatIsCut) {
  const ModelWithMtp model("qwen3_5");
  options_.numerics = Numerics::portable;
  options_.speculate = Speculate::mtp;
  options_.max_context = 128;
  options_.cache_memory = 4 << 20;
  options_.gpu_memory = memory_for_a_cut(model.path());
  ASSERT_EQ(plan_memory(model.path(), options_).placement.parts.size(), 2);
  EXPECT_LT(worst_mtp_error(model.path(), "qwen3_5", options_), kMtpTolerance);
  EXPECT_GT(expect_cold_bits(model.path(), {}).drafted_tokens, 0);

  options_.speculate = Speculate::automatic;
  options_.draft_model = tiny_model("llama");
  options_.gpu_memory = memory_for_a_cut(tiny_model("llama"));
  ASSERT_EQ(plan_memory(tiny_model("llama"), options_).placement.parts.size(), 2);
  const EngineStats stats = expect_cold_bits(tiny_model("llama"), {});
  EXPECT_GT(stats.accepted_tokens, stats.generated_tokens / 4);
}

TEST_P(CudaDrafts, NeverMoveLayersUnderNativeNumerics) {
  const ModelWithMtp model("qwen3_5");
  options_.speculate = Speculate::off;
  options_.gpu_memory = memory_for_a_cut(model.path()) + 1024;
  options_.speculate = Speculate::automatic;
  const EngineInfo info = Engine(model.path(), options_).info();
  EXPECT_EQ(info.drafts, LoadOptions::Drafts::none);
  EXPECT_EQ(info.placement.numerics, Numerics::native);
  options_.speculate = Speculate::mtp;
  EXPECT_THAT(error_of([&] { Engine(model.path(), options_); }), ::testing::HasSubstr("changes replies"));
}

INSTANTIATE_TEST_SUITE_P(Each, CudaDrafts, ::testing::Values(kCuda), name_of_device);

}  // namespace
}  // namespace quire::testing
