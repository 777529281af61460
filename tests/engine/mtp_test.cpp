#include <gmock/gmock.h>

#include "engine/drafts.h"

namespace quire::testing {
namespace {

using Drafts = LoadOptions::Drafts;
using ::testing::HasSubstr;

class Mtp : public ::testing::TestWithParam<const char*> {
 protected:
  const ModelWithMtp model_{GetParam()};
};

TEST_P(Mtp, GivesTheReferencesLogits) {
  EXPECT_LT(worst_mtp_error(model_.path(), GetParam(), {}), kMtpTolerance);
  EXPECT_LT(worst_mtp_error(model_.path(), GetParam(), {.prefill_step_size = 7}), kMtpTolerance);
}

TEST_P(Mtp, ChangesNoBitInAnyPool) {
  std::vector<EngineRequest> requests(3);
  for (int seed = 0; seed < 3; ++seed) requests[seed] = request_for(random_tokens(1 + 40 * seed, seed), 60, seed);
  requests = with_forced_drafts(requests);
  for (const std::optional<int> bound : {std::optional<int>(), std::optional(70)}) {
    EngineOptions options{.threads = 2, .max_context = 150, .max_kv_size = bound, .speculate = Speculate::mtp};
    const std::vector<StreamUpdate> cold = run_cold(tiny_model(GetParam()), options, requests);
    Engine engine(model_.path(), options);
    expect_equal(run_together(engine, requests), cold, "batched");
    const std::vector<StreamUpdate> warm = run_one_by_one(engine, requests);
    expect_equal(warm, cold, "warm");
    EXPECT_EQ(warm.back().cached_tokens, 80);
    EXPECT_GT(engine.stats().drafted_tokens, 2 * engine.stats().generated_tokens);

    options.cache_memory = smallest_pool(model_.path(), options);
    Engine tight(model_.path(), options);
    expect_equal(run_together(tight, requests), cold, "in the smallest pool");
  }
}

// The model's hidden states are not kept, so the layer could not compute these pages again.
TEST_P(Mtp, FindsItsOwnPagesAfterAHit) {
  SteppedEngine engine(model_.path(), {});
  const std::vector<TokenId> prompt = random_tokens(97, 1);
  const std::vector<float> cold = engine.last_logits(prompt, 2);
  EXPECT_EQ(engine.last_logits(prompt, 2), cold);
  EXPECT_EQ(engine.stats().cached_tokens, 96);
}

INSTANTIATE_TEST_SUITE_P(Families, Mtp,
                         ::testing::Values("deepseek_v3", "deepseek_v32", "glm4_moe", "glm4_moe_lite", "glm_moe_dsa",
                                           "qwen3_5", "qwen3_5_moe", "qwen3_next"),
                         [](const auto& test) { return test.param; });

TEST(MtpLayer, IsReadFromGgufAndIsNoPartOfTheDigest) {
  for (const std::string name : {"glm4_moe_lite", "qwen3_5_moe"}) {
    const std::filesystem::path file = fixture("mtp/" + name + ".gguf");
    EXPECT_LT(worst_mtp_error(file, name, {}), kMtpTolerance);
    EXPECT_EQ(StoredModel::open(file).tensors().names(),
              StoredModel::open(fixture("gguf/" + name + ".gguf")).tensors().names());
  }
}

TEST(MtpLayer, IsUsedByDefaultUnlessItWouldDisplaceWeights) {
  const ModelWithMtp model("qwen3_5_moe");
  const auto drafts_with = [&](const EngineOptions& options) { return Engine(model.path(), options).info().drafts; };
  EXPECT_EQ(drafts_with({}), Drafts::mtp);
  EXPECT_EQ(drafts_with({.speculate = Speculate::lookup}), Drafts::none);
  EXPECT_EQ(drafts_with({.draft_model = tiny_model("llama")}), Drafts::model);

  const std::size_t alone = Engine(model.path(), {.speculate = Speculate::off}).info().weight_bytes;
  EXPECT_EQ(drafts_with({.weight_memory = alone}), Drafts::none);
  EXPECT_EQ(drafts_with({.speculate = Speculate::mtp, .weight_memory = alone}), Drafts::mtp);
}

TEST(MtpLayer, ThatIsAskedForMustBeThere) {
  const auto refusal = [](const char* name) {
    return error_of([&] { Engine(tiny_model(name), {.speculate = Speculate::mtp}); });
  };
  EXPECT_THAT(refusal("llama"),
              HasSubstr("--speculate mtp needs an MTP layer, but Quire reads none for a llama model"));
  EXPECT_THAT(refusal("qwen3_5"), HasSubstr("files lack the tensors"));
}

TEST(MtpLayer, ThatDoesNotFitItsModelStopsNoStartUnlessItIsAskedFor) {
  const ModelWithMtp model("qwen3_5");
  std::filesystem::copy(fixture("mtp/qwen3_5_moe.safetensors"), model.path() / "model-00002-of-00002.safetensors",
                        std::filesystem::copy_options::overwrite_existing);
  EXPECT_EQ(Engine(model.path(), {}).info().drafts, Drafts::none);
  EXPECT_THAT(error_of([&] { Engine(model.path(), {.speculate = Speculate::mtp}); }), HasSubstr("mtp.layers.0."));
}

}  // namespace
}  // namespace quire::testing
