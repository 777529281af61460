// The errors of logprobs against those of fp32 `transformers`, which lie beside each tiny model.

#pragma once

#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/harness.h"
#include "image/prepare.h"

namespace quire::testing {

struct Errors {
  double median = 0;
  double worst = 0;
};

inline Json reference_of(const std::string& name) {
  return read_json_file(tiny_model(name) / "reference.json");
}

inline std::vector<double> logprobs_of(Engine& engine, const std::vector<TokenId>& tokens) {
  const StreamUpdate scored = run(engine, scoring(tokens));
  std::vector<double> logprobs(scored.tokens.size());
  std::ranges::transform(scored.tokens, logprobs.begin(), &TokenEvent::logprob);
  return logprobs;
}

inline Errors errors_between(const std::vector<double>& got, const std::vector<double>& expected) {
  EXPECT_EQ(got.size(), expected.size());
  std::vector<double> errors(expected.size());
  for (std::size_t at = 0; at < errors.size(); ++at) errors[at] = std::abs(got.at(at) - expected[at]);
  std::ranges::sort(errors);
  return {errors[errors.size() / 2], errors.back()};
}

inline Errors compare(const std::string& name, const EngineOptions& options) {
  const Json reference = reference_of(name);
  Engine engine(tiny_model(name), options);
  const Errors result = errors_between(logprobs_of(engine, reference["tokens"]), reference["logprobs"]);
  fmt::print("{}, {} weights, {}-bit KV: median error {:.5f}, worst {:.5f}\n", name, engine.info().weight_format,
             options.kv_bits, result.median, result.worst);
  return result;
}

/// The median error of each case: one image, then two of different shapes.
inline std::vector<double> image_errors(const std::string& name, const std::filesystem::path& model,
                                        const EngineOptions& options) {
  Engine engine(model, options);
  const ImageRecipe recipe = engine.info().vision.value_or(Vision()).recipe;
  std::vector<double> medians;
  for (const Json& one : reference_of(name)) {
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

}  // namespace quire::testing
