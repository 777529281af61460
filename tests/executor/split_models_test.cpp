// Tiny models on several devices, always beside the same requests alone and cold on one.

#include <fstream>
#include <map>

#include <fmt/format.h>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/vulkan/vulkan_backend.h"
#include "engine/engine_thread.h"
#include "engine/gpus.h"
#include "engine/setup/model_identity.h"
#include "executor/counted_model.h"
#include "executor/split_backend.h"
#include "sampling/ngram_proposer.h"

namespace quire::testing {
namespace {

using OpenPart = std::function<std::unique_ptr<Backend>(int part, ThreadPool&)>;

std::unique_ptr<Backend> open_cpu_part(int /*part*/, ThreadPool& threads) {
  return make_cpu_backend(threads);
}

/// An engine's loop on a model that is cut where a test likes.
class SplitEngine {
 public:
  /// The pool is `pools` times the smallest. `info` is that of a whole engine, and must outlive this one.
  SplitEngine(const CountedModel& model, const EngineInfo& info, const EngineOptions& options,
              const std::vector<int>& cuts, std::size_t pools, const OpenPart& open = open_cpu_part)
      : info_(info), settings_(model.settings) {
    std::vector<std::unique_ptr<Backend>> devices(cuts.size() + 1);
    for (int part = 0; part < std::ssize(devices); ++part) devices[part] = open(part, threads_);
    std::unique_ptr<Backend> backend = make_split_backend(std::move(devices), model.program, cuts);
    LoadedModel loaded = model.stored.load(*backend, settings_.load);
    numerics = backend->numerics();
    settings_.layout = split_layout(model.program, settings_.layout, cuts);
    settings_.pool_blocks =
        pools * (settings_.layout.pool_blocks_for(settings_.max_context) + settings_.layout.state_blocks);
    settings_.vision = loaded.vision;
    settings_.limits.steps_in_flight = backend->steps_in_flight();
    std::unique_ptr<ModelIdentity> identity;
    if (options.tiers.cache_dir) identity = std::make_unique<ModelIdentity>(model.stored, NumericSettings{numerics}, 1);
    loop_.emplace(std::move(backend), std::move(loaded), settings_, options, threads_, std::move(identity));
  }

  std::vector<StreamUpdate> serve(const std::vector<EngineRequest>& requests) {
    std::vector<std::unique_ptr<Request>> arrivals;
    for (const EngineRequest& request : requests) {
      arrivals.push_back(std::make_unique<Request>(request, info_));
      arrivals.back()->proposer = std::make_unique<NgramProposer>(settings_.load.bound.size);
    }
    std::vector<StreamUpdate> replies;
    for (Stream& stream : loop_->submit(std::move(arrivals), {})) replies.push_back(stream.drain());
    return replies;
  }

  EngineStats stats() const { return loop_->stats(); }

  std::string numerics;

 private:
  const EngineInfo& info_;
  Settings settings_;
  ThreadPool threads_{1};
  std::optional<EngineThread> loop_;
};

struct SplitCell {
  const char* model = nullptr;
  int kv_bits = 16;
  std::optional<int> max_kv_size;
  const char* folder = "models";
};

class SplitModel : public ::testing::TestWithParam<SplitCell> {
 protected:
  static constexpr std::size_t kRoomy = 16;

  /// Prompts of those lengths, and one with an image if the model sees them.
  std::vector<EngineRequest> requests_for(std::initializer_list<int> lengths, int reply) const {
    std::vector<EngineRequest> requests;
    for (const int length : lengths) requests.push_back(request_for(random_tokens(length, length), reply, length));
    requests.front().sampling.frequency_penalty = 0.5F;
    if (info_.vision) requests.push_back(image_request(9, reply));
    return requests;
  }

  EngineRequest image_request(int text_before, int reply) const {
    const auto image = random_image(*info_.vision, {64, 48}, 1);
    return PromptParts(*info_.vision).text(text_before, text_before).image(image).text(5, 2).ask(reply);
  }

  /// Returns its numerics.
  std::string expect_same_as(const std::vector<StreamUpdate>& cold, const std::vector<EngineRequest>& requests,
                             const std::vector<int>& cuts, const OpenPart& open = open_cpu_part) const {
    SCOPED_TRACE(fmt::format("cut at {}", fmt::join(cuts, " ")));
    SplitEngine engine(model_, info_, options_, cuts, kRoomy, open);
    expect_equal(engine.serve(requests), cold, "batched");
    expect_hits(engine.serve(requests), requests, cold, "warm");
    return engine.numerics;
  }

  const std::filesystem::path path_ = fixture(GetParam().folder) / GetParam().model;
  EngineOptions options_{.threads = 1,
                         .max_context = 200,
                         .kv_bits = GetParam().kv_bits,
                         .max_kv_size = GetParam().max_kv_size,
                         .max_num_seqs = 4,
                         .prefill_step_size = 48};
  const CountedModel model_{path_, options_};
  const EngineInfo info_ = Engine(path_, options_).info();
};

std::string name_of_split(const ::testing::TestParamInfo<SplitCell>& test) {
  return test.param.model;
}

TEST_P(SplitModel, GivesTheSameBitsAtEachCutAndAtAllOfThemColdAndWarm) {
  const std::vector<EngineRequest> requests = requests_for({3, 70}, 4);
  const std::vector<StreamUpdate> cold = run_cold(path_, options_, requests);
  ASSERT_GE(model_.cuts.size(), 2);
  for (const int cut : model_.cuts) expect_same_as(cold, requests, {cut});
  EXPECT_EQ(expect_same_as(cold, requests, model_.cuts), kPortableNumerics);
}

INSTANTIATE_TEST_SUITE_P(Cpus, SplitModel,
                         ::testing::ValuesIn(std::vector<SplitCell>{{"deepseek_v3"},
                                                                    {"deepseek_v32", 8},
                                                                    {"gemma3", 4, 50},
                                                                    {"gemma3_siglip"},
                                                                    {"gemma4", 8, 50},
                                                                    {"gemma4_moe_vision"},
                                                                    {"gemma4_unified"},
                                                                    {"gemma4_vision", 4},
                                                                    {"glm4_moe"},
                                                                    {"glm4_moe_lite", 4, 50},
                                                                    {"glm_moe_dsa", 16, 50},
                                                                    {"glm_moe_dsa_fp8"},
                                                                    {"gpt_oss_mxfp4", 8},
                                                                    {"granite"},
                                                                    {"granite_hybrid", 8, 50},
                                                                    {"granitemoe"},
                                                                    {"lfm2"},
                                                                    {"lfm2_moe"},
                                                                    {"llama_odd", 4, 50},
                                                                    {"minimax_m2"},
                                                                    {"ministral3", 16, 50},
                                                                    {"mistral3"},
                                                                    {"mixtral"},
                                                                    {"nemotron_h_moe"},
                                                                    {"nemotron_h_odd"},
                                                                    {"phi3"},
                                                                    {"qwen2_5_vl"},
                                                                    {"qwen3_5_moe_vision", 8},
                                                                    {"qwen3_moe_gptq", 16, {}, "quantized"},
                                                                    {"qwen3_next"},
                                                                    {"qwen3_vl", 16, 50},
                                                                    {"smollm3"},
                                                                    {"smolvlm"}}),
                         name_of_split);

/// One model for each kind of state, cut wherever it may be.
using SplitState = SplitModel;

TEST_P(SplitState, ChangesNoBitWhenThePoolIsFull) {
  const std::vector<EngineRequest> requests = requests_for({2, 3, 31, 65}, 125);
  SplitEngine engine(model_, info_, options_, model_.cuts, 1);
  expect_equal(engine.serve(requests), run_cold(path_, options_, requests), "preempted");
  EXPECT_GT(engine.stats().preemptions, 0);
  EXPECT_EQ(engine.stats().used_bytes, 0);
}

TEST_P(SplitState, ChangesNoBitWithDraftsOrInScoringAPrompt) {
  EngineRequest repeating = request_for(random_tokens(29, 1), 170);
  repeating.sampling.logit_bias = {{7, 100}};
  repeating.sampling.temperature = 10;
  SplitEngine engine(model_, info_, options_, model_.cuts, kRoomy);
  for (const EngineRequest& request : {repeating, scoring(random_tokens(100, 2))}) {
    expect_equal(engine.serve({request}), run_cold(path_, options_, {request}), "alone");
  }
  EXPECT_GT(engine.stats().drafted_tokens, 0);
}

std::map<std::string, std::string> records_in(const std::filesystem::path& folder) {
  std::map<std::string, std::string> records;
  for (const std::filesystem::path& path : std::filesystem::recursive_directory_iterator(folder)) {
    if (path.extension() != ".kv") continue;
    std::ifstream file(path, std::ios::binary);
    records[path.filename()].assign(std::istreambuf_iterator<char>(file), {});
  }
  return records;
}

TEST_P(SplitState, StoresTheRecordsOfOneDeviceAndRestoresThem) {
  const std::vector<EngineRequest> requests = requests_for({90}, 1);
  const std::vector<StreamUpdate> cold = run_cold(path_, options_, requests);
  const auto serve_with = [&](const ScratchFolder& folder, const std::vector<int>& cuts) {
    options_.tiers.cache_dir = folder.path();
    return SplitEngine(model_, info_, options_, cuts, kRoomy).serve(requests);
  };
  const ScratchFolder whole;
  const ScratchFolder split;
  expect_equal(serve_with(whole, {}), cold, "whole");
  expect_equal(serve_with(split, model_.cuts), cold, "split");
  EXPECT_GE(records_in(whole.path()).size(), 3);
  EXPECT_TRUE(records_in(split.path()) == records_in(whole.path()));
  expect_hits(serve_with(whole, model_.cuts), requests, cold, "restored");
}

INSTANTIATE_TEST_SUITE_P(Cpus, SplitState,
                         ::testing::Values(SplitCell{"gpt_oss", 4}, SplitCell{"glm_moe_dsa_fp8", 8},
                                           SplitCell{"qwen3_5"}, SplitCell{"nemotron_h"}),
                         name_of_split);

using SplitVision = SplitModel;

TEST_P(SplitVision, FindsAnImagesFeaturesInTheFirstDevicesBlocks) {
  const std::vector first{image_request(9, 3)};
  const std::vector again{image_request(12, 3)};
  SplitEngine engine(model_, info_, options_, model_.cuts, 4 * kRoomy);
  engine.serve(first);
  engine.serve({PromptParts(*info_.vision).image(random_image(*info_.vision, {64, 48}, 2)).text(5, 2).ask(3)});
  const std::uint64_t encoded = engine.stats().encoded_tiles;
  expect_equal(engine.serve(again), run_cold(path_, options_, again), "after other text");
  EXPECT_EQ(engine.stats().encoded_tiles, encoded);
}

INSTANTIATE_TEST_SUITE_P(Cpus, SplitVision, ::testing::Values(SplitCell{"qwen3_5_vision"}, SplitCell{"qwen3_vl"}),
                         name_of_split);

using SplitOnGpus = SplitModel;

TEST_P(SplitOnGpus, CudaDevicesAndTheCpuGiveTheCpusBitsInAnyOrder) {
  if (const std::string why = why_no_gpu(kCuda); !why.empty()) GTEST_SKIP() << why;
  const std::vector<EngineRequest> requests = requests_for({35}, 5);
  const std::vector<StreamUpdate> cold = run_cold(path_, options_, requests);
  const int gpus = static_cast<int>(list_cuda_devices().size());
  for (const int cpu_part : {0, 2}) {
    const OpenPart open = [&](int part, ThreadPool& threads) {
      if (part == cpu_part) return make_cpu_backend(threads);
      return make_cuda_backend(threads, {part % gpus, Numerics::portable});
    };
    EXPECT_EQ(expect_same_as(cold, requests, {model_.cuts[(model_.cuts.size() - 1) / 2], model_.cuts.back()}, open),
              kPortableNumerics);
  }
}

TEST_P(SplitOnGpus, VulkanDevicesGiveTheBitsOfOneAndWithTheCpuTheirOwn) {
  if (const std::string why = why_no_gpu(kVulkan); !why.empty()) GTEST_SKIP() << why;
  const std::vector<EngineRequest> requests = requests_for({35}, 3);
  const std::vector cuts{model_.cuts[(model_.cuts.size() - 1) / 2], model_.cuts.back()};
  const OpenPart vulkan = [](int /*part*/, ThreadPool& threads) { return make_vulkan_backend(threads); };
  SplitEngine whole(model_, info_, options_, {}, kRoomy, vulkan);
  EXPECT_EQ(expect_same_as(whole.serve(requests), requests, cuts, vulkan), whole.numerics);

  const OpenPart mixed = [&](int part, ThreadPool& threads) {
    return part == 1 ? make_cpu_backend(threads) : vulkan(part, threads);
  };
  SplitEngine engine(model_, info_, options_, cuts, kRoomy, mixed);
  EXPECT_NE(engine.numerics, whole.numerics);
  const std::vector<StreamUpdate> cold = engine.serve(requests);
  expect_hits(engine.serve(requests), requests, cold, "warm");

  const std::vector scored{scoring(random_tokens(20, 1))};
  const std::vector<TokenEvent> expected = run_cold(path_, options_, scored).front().tokens;
  const std::vector<TokenEvent> actual = engine.serve(scored).front().tokens;
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t at = 0; at < actual.size(); ++at) EXPECT_NEAR(actual[at].logprob, expected[at].logprob, 0.02);
}

INSTANTIATE_TEST_SUITE_P(Gpus, SplitOnGpus, ::testing::Values(SplitCell{"gemma4"}, SplitCell{"qwen3_5_vision"}),
                         name_of_split);

class SplitOnCuda : public SplitModel {
 protected:
  void SetUp() override {
    if (const std::string why = why_no_gpu(kCuda); !why.empty()) GTEST_SKIP() << why;
  }
};

/// Most parts have no indexer, and must round as the model does.
TEST_P(SplitOnCuda, NativePartsGiveTheBitsOfTheWhole) {
  const std::vector<EngineRequest> requests = requests_for({20}, 3);
  const OpenPart open = [](int /*part*/, ThreadPool& threads) { return make_cuda_backend(threads); };
  SplitEngine whole(model_, info_, options_, {}, kRoomy, open);
  EXPECT_EQ(expect_same_as(whole.serve(requests), requests, model_.cuts, open), whole.numerics);
}

TEST_P(SplitOnCuda, TwoDevicesThatShareTheirExpertsWithTheCpuGiveItsBits) {
  const std::vector<EngineRequest> requests = requests_for({3, 48}, 6);
  const int gpus = static_cast<int>(list_cuda_devices().size());
  const OpenPart open = [&](int part, ThreadPool& threads) {
    return make_cuda_backend(threads, {.device = part % gpus, .numerics = Numerics::portable, .expert_bytes = 40'000});
  };
  SplitEngine engine(model_, info_, options_, {model_.cuts[(model_.cuts.size() - 1) / 2]}, kRoomy, open);
  const std::vector<StreamUpdate> cold = run_cold(path_, options_, requests);
  expect_equal(engine.serve(requests), cold, "batched");
  expect_hits(engine.serve(requests), requests, cold, "warm");
  EXPECT_GT(engine.stats().weights.gpu_experts, 0);
  EXPECT_GT(engine.stats().weights.host_experts, 0);
}

INSTANTIATE_TEST_SUITE_P(Gpus, SplitOnCuda, ::testing::Values(SplitCell{"deepseek_v32"}, SplitCell{"gpt_oss_mxfp4"}),
                         name_of_split);

}  // namespace
}  // namespace quire::testing
