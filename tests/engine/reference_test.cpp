// Logprobs against those of fp32 `transformers`, which tools/make_tiny_models.py stored beside each model, and against
// a plain model with a dense mask.

#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/dense_model.h"
#include "engine/harness.h"
#include "support/vulkan.h"

namespace quire::testing {
namespace {

struct Errors {
  double median = 0;
  double worst = 0;
};

Errors compare(const std::string& name, const EngineOptions& options) {
  const Json reference = read_json_file(tiny_model(name) / "reference.json");
  Engine engine(tiny_model(name), options);
  const StreamUpdate scored = run(engine, scoring(reference["tokens"]));
  const std::vector<double> expected = reference["logprobs"];
  EXPECT_EQ(scored.tokens.size(), expected.size());

  std::vector<double> errors(expected.size());
  for (std::size_t at = 0; at < errors.size(); ++at) errors[at] = std::abs(scored.tokens.at(at).logprob - expected[at]);
  std::ranges::sort(errors);
  const Errors result{errors[errors.size() / 2], errors.back()};
  fmt::print("{}, {} weights, {}-bit KV: median error {:.5f}, worst {:.5f}\n", name, engine.info().weight_format,
             options.kv_bits, result.median, result.worst);
  return result;
}

class Reference : public ::testing::TestWithParam<std::string> {};

/// The least error can change which of two near rows an indexer chooses, and that moves a logprob far.
bool has_indexer(const std::string& name) {
  return name.starts_with("glm_moe_dsa");
}

TEST_P(Reference, LogprobsMatchTransformers) {
  // Only 16-bit KV separates float weights from the reference. MXFP4 also has 8-bit activations.
  const bool floats = GetParam() != "gpt_oss_mxfp4";
  const Errors errors = compare(GetParam(), {});
  EXPECT_LT(errors.median, floats ? 0.002 : 0.02);
  if (floats && !has_indexer(GetParam())) {
    EXPECT_LT(errors.worst, 0.02);
  }
}

// Activations stay in fp32 there, whatever the weights.
TEST_P(Reference, LogprobsMatchTransformersOnVulkan) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  EXPECT_LT(compare(GetParam(), {.device = kVulkan}).median, 0.002);
}

// These models' logprobs spread over several nats, and are made to be sensitive. A wrong layout is off by that much.
TEST_P(Reference, SmallerFormatsStayClose) {
  const double flips = has_indexer(GetParam()) ? 0.5 : 0;
  EXPECT_LT(compare(GetParam(), {.quantize = Quantize::q8_0}).median, 0.3 + flips);
  EXPECT_LT(compare(GetParam(), {.quantize = Quantize::q4_0}).median, 1.4 + flips);
  EXPECT_LT(compare(GetParam(), {.kv_bits = 8}).median, 0.04 + flips);
  EXPECT_LT(compare(GetParam(), {.kv_bits = 4}).median, 0.45 + flips);
}

INSTANTIATE_TEST_SUITE_P(Families, Reference,
                         ::testing::Values("llama", "llama_odd", "mistral", "qwen2", "qwen3", "gemma3", "gemma3_vision",
                                           "gpt_oss", "gpt_oss_mxfp4", "qwen3_moe", "qwen3_moe_odd", "qwen3_5",
                                           "qwen3_5_moe", "qwen3_5_odd", "lfm2", "glm4_moe_lite", "glm_odd",
                                           "glm_moe_dsa", "glm_moe_dsa_fp8", "gemma4", "gemma4_moe"),
                         [](const auto& test) { return test.param; });

// The reference is mlx-lm on the same codes, with fp32 activations. Rounding those must cost less than rounding both
// them and the weights of the model that was converted.
TEST(MlxCheckpoints, LogprobsMatchMlxLm) {
  for (const std::string name : {"qwen3_5_moe", "gpt_oss_mxfp4", "glm4_moe_lite", "gemma4_moe", "lfm2"}) {
    EXPECT_LT(compare(name + "_mlx", {}).median, compare(name, {.quantize = Quantize::q8_0}).median) << name;
  }
}

TEST(BoundedKv, AgreesWithADenseMask) {
  const std::vector<TokenId> tokens = random_tokens(300, 1);
  for (const char* name : {"llama", "mistral"}) {
    for (const KvBound bound : {KvBound{16, 4}, {38, 5}, {64, 0}, {90, 35}, {270, 4}}) {
      Engine engine(tiny_model(name), {.max_kv_size = bound.size, .keep = bound.keep});
      const StreamUpdate scored = run(engine, scoring(tokens));
      const std::vector<double> expected = dense_logprobs(tiny_model(name), tokens, bound);
      for (std::size_t at = 0; at < expected.size(); ++at) {
        ASSERT_NEAR(scored.tokens.at(at).logprob, expected[at], 0.015)
            << name << ", bound " << bound.size << ", token " << at;
      }
    }
  }
}

}  // namespace
}  // namespace quire::testing
