// Logprobs after images against those of fp32 `transformers`, which tools/make_vision_models.py stored.

#include <algorithm>
#include <cmath>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/harness.h"
#include "image/prepare.h"
#include "support/vulkan.h"

namespace quire::testing {
namespace {

/// The median error of each case: one image, then two of different shapes.
std::vector<double> errors_of(const std::string& name, const std::filesystem::path& model,
                              const EngineOptions& options) {
  Engine engine(model, options);
  const ImageRecipe recipe = engine.info().vision.value_or(Vision()).recipe;
  std::vector<double> medians;
  for (const Json& one : read_json_file(tiny_model(name) / "reference.json")) {
    EngineRequest request = scoring(one["tokens"]);
    for (const std::string file : one["pictures"]) {
      const Mapping mapped = map_file(fixture("pictures/" + file));
      const std::string_view bytes(mapped.as<const char>(), mapped.size());
      request.images.push_back(std::make_shared<Image>(prepare_image(decode_image(bytes), recipe, Detail::high)));
    }
    const StreamUpdate scored = run(engine, request);
    std::vector<double> errors = one["logprobs"];
    for (std::size_t at = 0; at < errors.size(); ++at) errors[at] = std::abs(scored.tokens.at(at).logprob - errors[at]);
    std::ranges::sort(errors);
    medians.push_back(errors[errors.size() / 2]);
    fmt::print("{}, {} images: median error {:.5f}, worst {:.5f}\n", name, request.images.size(), medians.back(),
               errors.back());
  }
  return medians;
}

class VisionReference : public ::testing::TestWithParam<std::string> {};

TEST_P(VisionReference, LogprobsMatchTransformersWithOneAndTwoImages) {
  const std::vector<double> errors = errors_of(GetParam(), tiny_model(GetParam()), {});
  ASSERT_EQ(errors.size(), 2);
  EXPECT_LT(std::ranges::max(errors), 0.003);
}

TEST_P(VisionReference, SoDoThoseOnVulkan) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  EXPECT_LT(std::ranges::max(errors_of(GetParam(), tiny_model(GetParam()), {.device = kVulkan})), 0.003);
}

TEST_P(VisionReference, SoDoThoseOfItsGgufWithTheProjectorBesideIt) {
  EXPECT_LT(std::ranges::max(errors_of(GetParam(), fixture("gguf/" + GetParam() + ".gguf"), {})), 0.003);
}

TEST_P(VisionReference, AQuantisedEncoderStaysClose) {
  EXPECT_LT(std::ranges::max(errors_of(GetParam(), tiny_model(GetParam()), {.quantize = Quantize::q8_0})), 0.3);
}

INSTANTIATE_TEST_SUITE_P(Families, VisionReference,
                         ::testing::Values("smolvlm", "qwen3_5_vision", "qwen3_5_moe_vision", "qwen3_vl"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace quire::testing
