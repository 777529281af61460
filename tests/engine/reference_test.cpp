// Logprobs against those of fp32 `transformers`, which tools/make_tiny_models.py stored beside each model; against
// float models with the weights that quantising gives; and against a plain model with a dense mask.

#include "engine/reference.h"

#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/dense_model.h"
#include "engine/rounded_model.h"
#include "support/vulkan.h"

namespace quire::testing {
namespace {

class Reference : public ::testing::TestWithParam<std::string> {};

/// The least error can change which of two near rows an indexer chooses, and that moves a logprob far.
bool has_indexer(const std::string& name) {
  return name.starts_with("glm_moe_dsa") || name == "deepseek_v32";
}

/// Only 16-bit KV separates float weights from the reference. MXFP4 also has 8-bit activations.
void expect_reference(const std::string& name, const DeviceChoice& device) {
  const bool floats = name != "gpt_oss_mxfp4";
  const Errors errors = compare(name, {.device = device});
  EXPECT_LT(errors.median, floats ? 0.002 : 0.02);
  if (floats && !has_indexer(name)) {
    EXPECT_LT(errors.worst, 0.02);
  }
}

TEST_P(Reference, LogprobsMatchTransformers) {
  expect_reference(GetParam(), {});
}

TEST_P(Reference, LogprobsMatchTransformersOnVulkan) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  expect_reference(GetParam(), kVulkan);
}

// These models' logprobs spread over several nats, and are made to be sensitive. A wrong layout is off by that much.
TEST_P(Reference, SmallerKvStaysClose) {
  const double flips = has_indexer(GetParam()) ? 0.5 : 0;
  EXPECT_LT(compare(GetParam(), {.kv_bits = 8}).median, 0.04 + flips);
  EXPECT_LT(compare(GetParam(), {.kv_bits = 4}).median, 0.45 + flips);
}

INSTANTIATE_TEST_SUITE_P(Families, Reference,
                         ::testing::Values("llama", "llama_odd", "mistral", "qwen2", "qwen3", "gemma3", "gemma3_vision",
                                           "gpt_oss", "gpt_oss_mxfp4", "qwen3_moe", "qwen3_moe_odd", "qwen3_5",
                                           "qwen3_5_moe", "qwen3_5_odd", "lfm2", "glm4_moe_lite", "glm_odd",
                                           "glm_moe_dsa", "glm_moe_dsa_fp8", "gemma4", "gemma4_moe", "mixtral",
                                           "ministral3", "smollm3", "phi3", "granite", "granitemoe", "granite_hybrid",
                                           "granite_hybrid_odd", "nemotron_h", "nemotron_h_moe", "nemotron_h_odd",
                                           "lfm2_moe", "qwen3_next", "qwen3_next_odd", "glm4_moe", "minimax_m2",
                                           "deepseek_v3", "deepseek_v32"),
                         [](const auto& test) { return test.param; });

class SameWeights : public ::testing::TestWithParam<std::string> {
 protected:
  std::vector<double> score(const std::filesystem::path& model, EngineOptions options) const {
    options.threads = 1;
    Engine engine(model, options);
    return logprobs_of(engine, tokens_);
  }

  std::vector<double> score_rounded(WeightFormat format, const EngineOptions& options, float gain = 1) const {
    const ScratchFolder folder;
    write_rounded_model(tiny_model(GetParam()), format, folder, gain);
    return score(folder.path(), options);
  }

  /// Only 8-bit activations separate the two. An indexer's choices and a delta net's state magnify their error. The
  /// same comparison must notice scales that are off by a sixteenth.
  void expect_close_on(const DeviceChoice& device) const {
    const bool magnifies = has_indexer(GetParam()) || GetParam().starts_with("qwen3_5") || GetParam() == "qwen3_next";
    const double tolerance = magnifies ? 0.25 : 0.1;
    for (const auto& [quantize, format] : {std::pair{Quantize::q8_0, WeightFormat::q8_0},
                                           {Quantize::q4_0, WeightFormat::q4_0},
                                           {Quantize::q4, WeightFormat::q4_k}}) {
      const std::vector<double> got = score(tiny_model(GetParam()), {.device = device, .quantize = quantize});
      const double error = errors_between(got, score_rounded(format, {})).median;
      const double planted = errors_between(got, score_rounded(format, {}, 1.0625F)).median;
      fmt::print("{}, {}: median error {:.5f}, and {:.5f} with the mistake\n", GetParam(), name_of(format), error,
                 planted);
      EXPECT_LT(error, tolerance) << name_of(format);
      EXPECT_GT(planted, tolerance) << name_of(format);
    }
  }

 private:
  std::vector<TokenId> tokens_ = reference_of(GetParam())["tokens"];
};

TEST_P(SameWeights, QuantisedMatchFloats) {
  expect_close_on({});
}

TEST_P(SameWeights, QuantisedMatchFloatsOnVulkan) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  expect_close_on(kVulkan);
}

// Weights that lie on the grid already get the same codes again, so any other rounding shows in the bits.
TEST_P(SameWeights, RoundingIsThatOfTheDefinitions) {
  for (const auto& [quantize, format] :
       {std::pair{Quantize::q8_0, WeightFormat::q8_0}, {Quantize::q4_0, WeightFormat::q4_0}}) {
    EXPECT_EQ(score(tiny_model(GetParam()), {.quantize = quantize}), score_rounded(format, {.quantize = quantize}))
        << name_of(format);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, SameWeights,
                         ::testing::Values("llama", "llama_odd", "mistral", "qwen2", "qwen3", "gemma3", "gpt_oss",
                                           "qwen3_moe", "qwen3_moe_odd", "qwen3_5", "qwen3_5_moe", "qwen3_5_odd",
                                           "lfm2", "glm4_moe_lite", "glm_odd", "glm_moe_dsa", "gemma4", "gemma4_moe",
                                           "phi3", "mixtral", "granite_hybrid", "nemotron_h_moe", "qwen3_next"),
                         [](const auto& test) { return test.param; });

// The reference is mlx-lm on the same codes, with fp32 activations. Rounding those must cost less than rounding both
// them and the weights of the model that was converted.
TEST(MlxCheckpoints, LogprobsMatchMlxLm) {
  for (const std::string name : {"qwen3_5_moe", "gpt_oss_mxfp4", "glm4_moe_lite", "gemma4_moe", "lfm2"}) {
    EXPECT_LT(compare(name + "_mlx", {}).median, compare(name, {.quantize = Quantize::q8_0}).median) << name;
  }
}

/// A copy of a tiny model, with its config changed by a JSON merge patch.
void write_changed_model(const std::string& name, const Json& patch, const ScratchFolder& copy) {
  Json config = read_json_file(tiny_model(name) / "config.json");
  config.merge_patch(patch);
  copy.write("config.json", config.dump());
  for (const char* file : {"model.safetensors", "tokenizer.json"}) {
    std::filesystem::copy(tiny_model(name) / file, copy.path() / file);
  }
}

// The tiny Phi-3 has an original context of 64 tokens. Its reference checks the long factors, so a long prompt on a
// copy that has the short ones in their place gives what `transformers` does with those. See also long_rope_test.cpp.
TEST(LongRope, TheShortFactorsServeASequenceOrABoundThatIsShort) {
  const Json factors = read_json_file(tiny_model("phi3") / "config.json")["rope_scaling"]["short_factor"];
  const ScratchFolder always_short;
  write_changed_model("phi3", {{"rope_scaling", {{"long_factor", factors}}}}, always_short);
  const auto score = [](const std::filesystem::path& model, int length, const EngineOptions& options = {}) {
    Engine engine(model, options);
    return logprobs_of(engine, random_tokens(length, 1));
  };
  const auto first_63 = [](std::vector<double> logprobs) {
    logprobs.resize(63);
    return logprobs;
  };
  const std::vector<double> expected = first_63(score(always_short.path(), 100));
  EXPECT_EQ(score(tiny_model("phi3"), 64), expected);
  EXPECT_LT(errors_between(score(fixture("gguf/phi3.gguf"), 64), expected).worst, 0.002);

  const std::vector<double> beyond = first_63(score(tiny_model("phi3"), 65));
  EXPECT_EQ(beyond, first_63(score(tiny_model("phi3"), 200)));
  EXPECT_GT(errors_between(beyond, expected).median, 0.1);
  EXPECT_EQ(score(tiny_model("phi3"), 100, {.max_kv_size = 64}), score(always_short.path(), 100, {.max_kv_size = 64}));
}

// With nothing kept, a bound is a window, but for the scale of the queries: the tiny Ministral's grows from token 32.
TEST(BoundedKv, StopsTheGrowthOfQueries) {
  const ScratchFolder windowed;
  write_changed_model("ministral3", {{"sliding_window", 30}, {"rope_parameters", {{"llama_4_scaling_beta", 0}}}},
                      windowed);
  Engine bounded(tiny_model("ministral3"), {.max_kv_size = 30, .keep = 0});
  Engine expected(windowed.path(), {});
  EXPECT_EQ(logprobs_of(bounded, random_tokens(200, 1)), logprobs_of(expected, random_tokens(200, 1)));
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
