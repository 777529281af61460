// The tiny models as llama.cpp's converter wrote them, against the safetensors that it read.

#include <cmath>

#include <gtest/gtest.h>

#include "engine/harness.h"
#include "formats/gguf/names.h"

namespace quire::testing {
namespace {

std::string family_of(const std::string& file) {
  return file.substr(0, file.find_first_of("-."));
}

class Converted : public ::testing::TestWithParam<std::string> {};

TEST_P(Converted, GivesTheLogprobsOfItsSafetensors) {
  const EngineRequest request = scoring(random_tokens(200, 1));
  Engine original(tiny_model(family_of(GetParam())), {.threads = 1});
  Engine converted(fixture("gguf/" + GetParam()), {.threads = 1});
  EXPECT_EQ(converted.info().bytes_per_token, original.info().bytes_per_token);
  EXPECT_EQ(converted.info().max_context, original.info().max_context);

  const StreamUpdate expected = run(original, request);
  const StreamUpdate scored = run(converted, request);
  ASSERT_EQ(scored.tokens.size(), request.prompt.size() - 1);
  float worst = 0;
  for (std::size_t at = 0; at < scored.tokens.size(); ++at) {
    const float error = std::abs(scored.tokens[at].logprob - expected.tokens.at(at).logprob);
    // A constant that the converter rounded to a float, or a sum in another order, can tip a 16-bit key or value.
    ASSERT_LT(error, 0.002) << "token " << at;
    worst = std::max(worst, error);
  }
  fmt::print("{}: the largest difference is {:g}\n", GetParam(), worst);
}

INSTANTIATE_TEST_SUITE_P(Families, Converted,
                         ::testing::ValuesIn(gguf::models_among(gguf::files_under(fixture("gguf"), 0))),
                         [](const auto& test) { return family_of(test.param); });

}  // namespace
}  // namespace quire::testing
