// Logprobs after images against those of fp32 `transformers`, which tools/make_vision_models.py stored.

#include <algorithm>

#include <gtest/gtest.h>

#include "engine/reference.h"
#include "support/vulkan.h"

namespace quire::testing {
namespace {

class VisionReference : public ::testing::TestWithParam<std::string> {};

TEST_P(VisionReference, LogprobsMatchTransformersWithOneAndTwoImages) {
  const std::vector<double> errors = image_errors(GetParam(), tiny_model(GetParam()), {});
  ASSERT_EQ(errors.size(), 2);
  EXPECT_LT(std::ranges::max(errors), 0.003);
}

TEST_P(VisionReference, SoDoThoseOnVulkan) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  EXPECT_LT(std::ranges::max(image_errors(GetParam(), tiny_model(GetParam()), {.device = kVulkan})), 0.003);
}

TEST_P(VisionReference, SoDoThoseOfItsGgufWithTheProjectorBesideIt) {
  EXPECT_LT(std::ranges::max(image_errors(GetParam(), fixture("gguf/" + GetParam() + ".gguf"), {})), 0.003);
}

TEST_P(VisionReference, AQuantisedEncoderStaysClose) {
  EXPECT_LT(std::ranges::max(image_errors(GetParam(), tiny_model(GetParam()), {.quantize = Quantize::q8_0})), 0.3);
}

INSTANTIATE_TEST_SUITE_P(Families, VisionReference,
                         ::testing::Values("smolvlm", "qwen3_5_vision", "qwen3_5_moe_vision", "qwen3_vl",
                                           "qwen3_vl_moe", "qwen2_5_vl", "mistral3", "ministral3_vision",
                                           "gemma3_siglip", "gemma4_vision", "gemma4_moe_vision", "gemma4_unified"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace quire::testing
