#pragma once

#include <string>

#include "engine/images.h"

namespace quire::testing {

inline constexpr DeviceChoice kCuda{DeviceChoice::Kind::cuda};

/// Empty if there is a device of that kind that Quire can use.
inline std::string why_no_gpu(const DeviceChoice& device) {
  try {
    const std::vector<Gpu> gpus = list_gpus(device.kind);
    if (std::ranges::any_of(gpus, [](const Gpu& gpu) { return gpu.lacks.empty(); })) return "";
    return gpus.front().name + " lacks " + gpus.front().lacks;
  } catch (const Error& error) {
    return error.what();
  }
}

/// Each test runs on one kind of GPU, with its native numerics.
class GpuTest : public ::testing::TestWithParam<DeviceChoice> {
 protected:
  void SetUp() override {
    if (const std::string why = why_no_gpu(GetParam()); !why.empty()) GTEST_SKIP() << why;
  }
};

inline std::string name_of_device(const ::testing::TestParamInfo<DeviceChoice>& test) {
  return name_of(test.param);
}

/// A tiny model on a GPU, and how it is run there.
struct GpuCell {
  const char* model = nullptr;
  Quantize quantize = Quantize::as_stored;
  int kv_bits = 16;
  std::optional<int> max_kv_size;
  DeviceChoice device = kCuda;
};

/// Between them, the sampled cells have most kinds of kernel. They are quick enough for the sanitizers.
inline const std::vector<GpuCell> kSampledCudaCells{
    {"gpt_oss_mxfp4", Quantize::as_stored, 8},
    {"qwen3_5_vision", Quantize::q4, 16},
};

inline const std::vector<GpuCell> kOtherCudaCells{
    {"llama", Quantize::q4_0, 4, 50},
    {"llama_odd", Quantize::as_stored, 8},
    {"mistral", Quantize::q8_0, 16, 50},
    {"qwen2", Quantize::as_stored, 4},
    {"qwen3", Quantize::q4, 16},
    {"qwen3_moe", Quantize::q4, 8, 50},
    {"qwen3_5_moe_mlx", Quantize::as_stored, 4},
    {"qwen3_vl", Quantize::as_stored, 8},
    {"qwen3_vl_moe", Quantize::as_stored, 16},
    {"qwen2_5_vl", Quantize::as_stored, 8},
    {"mistral3", Quantize::q8_0, 16},
    {"gemma3_siglip", Quantize::as_stored, 8},
    {"gemma4_vision", Quantize::as_stored, 16},
    {"gemma4_moe_vision", Quantize::q8_0, 4},
    {"gemma4_unified", Quantize::as_stored, 16},
    {"smolvlm", Quantize::q8_0, 16},
    {"gemma3", Quantize::as_stored, 16},
    {"gemma4", Quantize::q8_0, 4},
    {"gemma4_moe", Quantize::as_stored, 8},
    {"lfm2", Quantize::q4_0, 16},
    {"glm4_moe_lite", Quantize::q4, 4},
    {"glm_moe_dsa", Quantize::as_stored, 16, 50},
    {"glm_moe_dsa_fp8", Quantize::as_stored, 8},
    {"mixtral", Quantize::q4_0, 16},
    {"ministral3", Quantize::as_stored, 8, 50},
    {"smollm3", Quantize::as_stored, 4, 50},
    {"phi3", Quantize::q8_0, 16},
    {"granite_hybrid", Quantize::q8_0, 16, 50},
    {"nemotron_h_moe", Quantize::q4, 8},
    {"nemotron_h_odd", Quantize::as_stored, 16},
    {"lfm2_moe", Quantize::as_stored, 16},
    {"qwen3_next", Quantize::q8_0, 16},
    {"glm4_moe", Quantize::as_stored, 8},
    {"minimax_m2", Quantize::as_stored, 16},
    {"deepseek_v3", Quantize::q8_0, 8},
    {"deepseek_v32", Quantize::as_stored, 16},
};

class GpuCellTest : public ::testing::TestWithParam<GpuCell> {
 protected:
  void SetUp() override {
    if (const std::string why = why_no_gpu(GetParam().device); !why.empty()) GTEST_SKIP() << why;
  }

  /// Prompts of those lengths, and one with an image if the model sees them.
  std::vector<EngineRequest> requests_for(std::initializer_list<int> lengths, int reply, unsigned seed) const {
    std::vector<EngineRequest> requests;
    for (const int length : lengths)
      requests.push_back(request_for(random_tokens(length, seed + length), reply, length));
    if (const std::optional<Vision> vision = Engine(model_, {.threads = 1}).info().vision) {
      const auto image = random_image(*vision, {64, 48}, seed);
      requests.push_back(PromptParts(*vision).text(9, seed).image(image).text(5, 2).ask(reply));
    }
    return requests;
  }

  const std::filesystem::path model_ = tiny_model(GetParam().model);
  EngineOptions options_{.device = GetParam().device,
                         .threads = 1,
                         .quantize = GetParam().quantize,
                         .max_context = 200,
                         .cache_memory = 4 << 20,
                         .kv_bits = GetParam().kv_bits,
                         .max_kv_size = GetParam().max_kv_size};
};

inline std::string name_of_cell(const ::testing::TestParamInfo<GpuCell>& test) {
  return test.param.model;
}

/// The replies are those of a cold run, and all but the last token of each prompt came from the cache.
inline void expect_hits(const std::vector<StreamUpdate>& replies, const std::vector<EngineRequest>& requests,
                        const std::vector<StreamUpdate>& cold, const char* how) {
  expect_equal(replies, cold, how);
  for (std::size_t at = 0; at < replies.size(); ++at) {
    EXPECT_EQ(replies[at].cached_tokens, requests[at].prompt.size() - 1) << how << ", request " << at;
  }
}

}  // namespace quire::testing
