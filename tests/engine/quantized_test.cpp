// Whole models as AWQ, GPTQ, compressed-tensors, ModelOpt and MLX publish them. tools/make_quantized_models.py wrote
// them, each with the logprobs of fp32 `transformers` on the same weights.

#include <gmock/gmock.h>

#include "engine/gpus.h"
#include "engine/reference.h"
#include "engine/setup/plan.h"
#include "engine/setup/stored_model.h"
#include "engine/setup/weight_list.h"
#include "support/vulkan.h"

namespace quire::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Published {
  const char* path = nullptr;
  const char* format = nullptr;
  double tolerance =
      0;  ///< Of the median logprob. Only 8-bit activations and 16-bit KV separate it from the reference.
};

std::vector<double> logprobs_for(const fs::path& model, const Json& reference, EngineOptions options = {}) {
  options.threads = 1;
  options.cache_memory = 4 << 20;
  Engine engine(model, options);
  return logprobs_of(engine, reference["tokens"]);
}

/// A copy of a model's folder, with or without its weights.
void copy_model(const fs::path& model, const ScratchFolder& copy, bool weights) {
  fs::copy(model, copy.path());
  if (!weights) fs::remove(copy.path() / "model.safetensors");
}

class QuantizedModel : public ::testing::TestWithParam<Published> {
 protected:
  static std::vector<EngineRequest> requests_of(std::initializer_list<int> lengths, int reply) {
    std::vector<EngineRequest> requests;
    for (const int length : lengths) requests.push_back(request_for(random_tokens(length, length), reply, length));
    return requests;
  }

  const fs::path model_ = fixture(GetParam().path);
  const Json reference_ = read_json_file(model_ / "reference.json");
  EngineOptions options_{.threads = 1, .max_context = 200, .cache_memory = 4 << 20};
};

TEST_P(QuantizedModel, LogprobsMatchTheReference) {
  const double error = errors_between(logprobs_for(model_, reference_), reference_["logprobs"]).median;
  fmt::print("{}: median error {:.5f}\n", GetParam().path, error);
  EXPECT_LT(error, GetParam().tolerance);
}

TEST_P(QuantizedModel, MayBeQuantizedAgainAtLoad) {
  for (const auto& [quantize, tolerance] : {std::pair{Quantize::q8_0, 0.15}, {Quantize::q4, 0.7}}) {
    const std::vector<double> logprobs = logprobs_for(model_, reference_, {.quantize = quantize});
    EXPECT_LT(errors_between(logprobs, reference_["logprobs"]).median, tolerance);
  }
}

TEST_P(QuantizedModel, LeavesNoKeyOrTensorUnusedAndIsPlannedFromItsConfigs) {
  const StoredModel stored = StoredModel::open(model_);
  for (const UnreadKeys& keys : stored.model().unapplied) EXPECT_THAT(keys.keys, IsEmpty());
  WeightCatalog catalog;
  const LoadedModel loaded = stored.load(catalog, {});
  EXPECT_THAT(loaded.unused, IsEmpty());
  EXPECT_EQ(name_of(loaded.format), GetParam().format);

  const ScratchFolder configs;
  copy_model(model_, configs, /*weights=*/false);
  const MemoryPlan plan = plan_memory(configs.path(), options_);
  EXPECT_EQ(plan.weight_format, GetParam().format);
  // A config does not show the orders of columns, nor that calibration gave an expert's gate and up different ones.
  if (model_.filename() == "qwen3_moe_gptq") return;
  EXPECT_NEAR(plan.weight_bytes, catalog.weight_bytes(), 0.06 * catalog.weight_bytes());
}

TEST_P(QuantizedModel, GivesTheSameBitsInABatchAndFromTheCache) {
  const std::vector<EngineRequest> requests = requests_of({2, 9, 33, 64, 101}, 12);
  const std::vector<StreamUpdate> cold = run_cold(model_, options_, requests);
  options_.threads = 3;
  options_.prefill_step_size = 37;
  Engine engine(model_, options_);
  expect_equal(run_together(engine, requests), cold, "batched");
  expect_hits(run_together(engine, requests), requests, cold, "warm");
}

TEST_P(QuantizedModel, CudaGivesTheBitsOfTheCpuInABatchAndFromTheCache) {
  if (const std::string why = why_no_gpu(kCuda); !why.empty()) GTEST_SKIP() << why;
  const std::vector<EngineRequest> requests = requests_of({3, 35}, 3);
  const std::vector<StreamUpdate> cold = run_cold(model_, options_, requests);
  options_.device = kCuda;
  options_.numerics = Numerics::portable;
  Engine engine(model_, options_);
  expect_equal(run_together(engine, requests), cold, "batched");
  expect_hits(run_together(engine, requests), requests, cold, "warm");
}

INSTANTIATE_TEST_SUITE_P(Methods, QuantizedModel,
                         ::testing::Values(Published{"quantized/qwen2_awq", "uint4", 0.1},
                                           Published{"quantized/qwen3_moe_gptq", "uint4", 0.1},
                                           Published{"quantized/glm4_moe_lite_compressed", "uint4", 0.1},
                                           Published{"quantized/llama_nvfp4", "nvfp4", 0.1},
                                           Published{"quantized/qwen3_moe_modelopt", "nvfp4", 0.1},
                                           Published{"quantized/mistral_fp8", "fp8", 0.002},
                                           Published{"models/qwen3_mlx", "mlx3", 0.1}),
                         [](const auto& test) { return fs::path(test.param.path).filename().string(); });

TEST(ActOrder, LogprobsMatchTheReferenceOnVulkan) {
  if (!why_no_vulkan().empty()) GTEST_SKIP() << why_no_vulkan();
  for (const char* path : {"quantized/qwen3_moe_gptq", "quantized/glm4_moe_lite_compressed"}) {
    const Json reference = read_json_file(fixture(path) / "reference.json");
    const std::vector<double> logprobs = logprobs_for(fixture(path), reference, {.device = kVulkan});
    EXPECT_LT(errors_between(logprobs, reference["logprobs"]).median, 0.1) << path;
  }
}

TEST(QuantizedGguf, KeepsTheScalesOfNvfp4AndFp8Tensors) {
  const fs::path folder = fixture("quantized/qwen3_moe_modelopt");
  const Json reference = read_json_file(folder / "reference.json");
  const std::vector<double> converted = logprobs_for(fixture("quantized/qwen3_moe_modelopt.gguf"), reference);
  EXPECT_EQ(converted, logprobs_for(folder, reference));
}

TEST(QuantizedIdentity, CoversTheFileBesideTheConfig) {
  const ScratchFolder copy;
  copy_model(fixture("quantized/qwen3_moe_gptq"), copy, /*weights=*/true);
  ThreadPool threads(1);
  const Digest before = WeightList::of_model(StoredModel::open(copy.path())).digest(threads);
  std::string text = read_text_file(copy.path() / "quantize_config.json", 1 << 20);
  copy.write("quantize_config.json", text.insert(1, R"("checkpoint_format": "gptq_v2",)"));
  EXPECT_NE(WeightList::of_model(StoredModel::open(copy.path())).digest(threads), before);
}

TEST(QuantizedPlan, AnAlgorithmThatOnlyAnotherFileNamesIsRefusedWithoutTheWeights) {
  const ScratchFolder configs;
  copy_model(fixture("quantized/qwen3_moe_modelopt"), configs, /*weights=*/false);
  configs.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "W4A8_AWQ"}})");
  EXPECT_THAT(error_of([&] { plan_memory(configs.path(), {}); }),
              HasSubstr("hf_quant_config.json: 'quantization.quant_algo' is 'W4A8_AWQ'"));
}

TEST(QuantizedPlan, PublishedConfigsGiveTheirFormatAndSizeWithEitherFile) {
  const std::optional<fs::path> folder = samples();
  if (!folder) GTEST_SKIP() << "QUIRE_SAMPLES does not name the folder of published configs";
  struct Expected {
    const char *name, *format;
    double gigabytes;  ///< From the number of weights in each format.
  };
  for (const Expected& expected : {Expected{"Qwen--Qwen3-32B-FP8-Static-PerTensor", "fp8", 31.2 + 2 * 1.556},
                                   {"nvidia--Qwen3.6-35B-A3B-NVFP4", "nvfp4", 32.85 * 4.625 / 8 + 1.28 + 2 * 0.98}}) {
    const fs::path published = *folder / "more-configs" / expected.name;
    Json config = read_json_file(published / "config.json");
    config.erase("quantization_config");
    const ScratchFolder without;
    without.write("config.json", config.dump());
    fs::copy(published / "hf_quant_config.json", without.path());
    for (const fs::path& model : {published / "config.json", without.path()}) {
      const MemoryPlan plan = plan_memory(model, {});
      EXPECT_EQ(plan.weight_format, expected.format) << model;
      EXPECT_NEAR(plan.weight_bytes / 1e9, expected.gigabytes, 0.02 * expected.gigabytes) << model;
    }
  }
}

}  // namespace
}  // namespace quire::testing
