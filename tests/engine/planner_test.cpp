// The planner alone: no device is opened, and no weight is read.

#include "engine/setup/planner.h"

#include <set>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/harness.h"
#include "engine/setup/what_if.h"

namespace quire::testing {
namespace {

using ::testing::AllOf;
using ::testing::Gt;
using ::testing::Lt;

constexpr std::size_t kKiB = 1 << 10;
constexpr std::size_t kGiB = 1 << 30;

Budgets machine(std::size_t host, const std::vector<std::size_t>& gpus = {},
                DeviceChoice::Kind kind = DeviceChoice::Kind::cuda) {
  Budgets budgets{host, SIZE_MAX};
  for (const std::size_t bytes : gpus) {
    Gpu gpu{.choice = {kind, static_cast<int>(budgets.gpus.size())}, .free_bytes = bytes};
    if (kind == DeviceChoice::Kind::cuda) gpu.cuda = {.capability = 89, .multiprocessors = bytes < kGiB ? 2 : 60};
    budgets.gpus.push_back({gpu, bytes});
  }
  return budgets;
}

struct Counted {
  Counted(const std::filesystem::path& path, EngineOptions given) : options(std::move(given)) {
    const Outline outline = path;
    const StoredModel stored = StoredModel::from_outline(outline, options);
    settings = settle(options, stored.model());
    weights = stored.count(settings.load);
  }

  /// Every placement is checked against its budgets.
  PlacedModel on(const Budgets& budgets) const {
    PlacedModel placed = place_model(weights, settings, options, budgets);
    std::size_t host = placed.placement.host_cache_bytes;
    std::size_t host_weights = 0;
    for (const Placement::Part& part : placed.placement.parts) {
      host_weights += part.host_bytes;
      const std::size_t own = part.weights.gpu + part.pool_bytes + part.step_bytes;
      if (part.is_on_gpu()) {
        EXPECT_LE(own, budgets.gpus.at(*part.device.number).bytes);
      }
      if (!part.is_on_gpu() || budgets.gpus.front().gpu.shares_host_memory()) host += own;
    }
    EXPECT_LE(host + host_weights, budgets.host);
    EXPECT_LE(host_weights, budgets.host_weights);
    return placed;
  }

  EngineOptions options;
  Settings settings;
  WeightCount weights;
};

/// Such as "cuda:0+experts cpu portable".
std::string outline_of(const PlacedModel& placed) {
  std::string text;
  for (const Placement::Part& part : placed.placement.parts) {
    text += name_of(part.device) + (part.gpu_expert_bytes ? "+experts" : "") + (part.weights.file > 0 ? "+file " : " ");
  }
  return text.append(name_of(placed.placement.numerics));
}

int context_of(const PlacedModel& placed) {
  return longest_fitting(placed.settings.layout, placed.settings.pool_blocks, placed.settings.max_context);
}

std::set<std::string> outlines_by_gpu_memory(const char* model, const EngineOptions& options, int gpus = 1,
                                             DeviceChoice::Kind kind = DeviceChoice::Kind::cuda) {
  const Counted counted(tiny_model(model), options);
  std::set<std::string> outlines;
  for (std::size_t bytes = 100 * kKiB; bytes < kGiB; bytes += bytes < 3000 * kKiB ? bytes / 40 : bytes) {
    const PlacedModel placed = counted.on(machine(4 * kGiB, std::vector(gpus, bytes), kind));
    EXPECT_GE(context_of(placed), 512) << bytes;
    EXPECT_EQ(placed.placement.too_small.empty(), placed.placement.parts.front().is_on_gpu()) << bytes;
    outlines.insert(outline_of(placed));
  }
  return outlines;
}

using Outlines = std::set<std::string>;

TEST(Planner, ADenseModelIsCutByLayersAndThenDefaultsToPortable) {
  EXPECT_EQ(outlines_by_gpu_memory("llama", {}), (Outlines{"cpu portable", "cuda:0 cpu portable", "cuda:0 native"}));
  EXPECT_TRUE(outlines_by_gpu_memory("llama", {}, 2).contains("cuda:0 cuda:1 native"));
  EXPECT_EQ(outlines_by_gpu_memory("llama", {}, 1, DeviceChoice::Kind::vulkan),
            (Outlines{"cpu portable", "vulkan:0 cpu native", "vulkan:0 native"}));
}

TEST(Planner, ExpertsLeaveAGpuOnlyIfThatKeepsTheirBits) {
  EXPECT_TRUE(outlines_by_gpu_memory("qwen3_moe", {.quantize = Quantize::q8_0}).contains("cuda:0+experts native"));
  const Outlines floats = outlines_by_gpu_memory("qwen3_moe", {});
  EXPECT_TRUE(floats.contains("cuda:0+experts portable"));
  EXPECT_FALSE(floats.contains("cuda:0+experts native"));
  EXPECT_EQ(outlines_by_gpu_memory("qwen3_moe", {.numerics = Numerics::native}),
            (Outlines{"cpu native", "cuda:0 cpu native", "cuda:0 native"}));
}

TEST(Planner, GpusThatRoundDifferentlyDefaultToPortableEvenIfOneWouldDo) {
  Budgets budgets = machine(kGiB, {kGiB, kGiB});
  const Counted model(tiny_model("llama"), {});
  EXPECT_EQ(outline_of(model.on(budgets)), "cuda:0 native");
  budgets.gpus.back().gpu.kind = "compute capability 12.0";
  EXPECT_EQ(outline_of(model.on(budgets)), "cuda:0 portable");
}

TEST(Planner, TellsWhetherOtherProgramsHaveChangedTheNumerics) {
  const Counted model(tiny_model("llama"), {});
  Budgets crowded = machine(kGiB, {100 * kKiB});
  EXPECT_FALSE(would_be_native_on_idle_gpus(model.weights, model.settings, {}, crowded));
  crowded.gpus.front().gpu.memory_bytes = 2 * kGiB;
  EXPECT_TRUE(would_be_native_on_idle_gpus(model.weights, model.settings, {}, crowded));
  EXPECT_FALSE(would_be_native_on_idle_gpus(model.weights, model.settings, {.gpu_memory = 100 * kKiB}, crowded));
}

TEST(Planner, StepsShrinkUntilALittleMemoryHasRoomForThem) {
  const Counted model(tiny_model("llama"), {});
  const PlacedModel usual = model.on(machine(kGiB));
  const std::size_t steps = usual.placement.parts.front().step_bytes;
  EXPECT_EQ(usual.settings.limits.sequences, 64);
  EXPECT_EQ(model.on(machine(3 * steps)).settings.limits.sequences, 32);
}

TEST(Planner, ACacheBeyondAllMemoryIsLeftForTheMemoryManagerToRefuse) {
  const Counted model(tiny_model("llama"), {.cache_memory = kGiB << 20});
  EXPECT_EQ(outline_of(place_model(model.weights, model.settings, model.options, machine(kGiB, {kGiB}))),
            "cpu+file portable");
}

TEST(Planner, SmallerStepsDoNotMoveACut) {
  const Counted usual(tiny_model("gemma3"), {});
  const Counted small(tiny_model("gemma3"), {.max_num_seqs = 1, .prefill_step_size = 7});
  for (std::size_t bytes = 800 * kKiB; bytes < 3000 * kKiB; bytes += bytes / 10) {
    const Budgets budgets = machine(kGiB, {bytes});
    EXPECT_EQ(usual.on(budgets).placement.weights().gpu, small.on(budgets).placement.weights().gpu) << bytes;
  }
}

TEST(Planner, TheHostTierIsOnByDefaultOnlyBesideAGpuAndIfItIsLargerThanThePool) {
  const auto tier = [](EngineOptions options, const Budgets& budgets) {
    options.cache_memory = kGiB;
    return Counted(tiny_model("llama"), options).on(budgets).settings.host_cache_bytes;
  };
  EXPECT_EQ(tier({}, machine(16 * kGiB, {2 * kGiB})), 4 * kGiB);
  EXPECT_EQ(tier({}, machine(4 * kGiB, {2 * kGiB})), 2 * kGiB);
  EXPECT_EQ(tier({}, machine(2 * kGiB, {2 * kGiB})), 0);
  EXPECT_EQ(tier({}, machine(16 * kGiB)), 0);
  EXPECT_EQ(tier({.prefix_cache = false}, machine(16 * kGiB, {2 * kGiB})), 0);
  EXPECT_EQ(tier({.host_cache_memory = 0}, machine(16 * kGiB, {2 * kGiB})), 0);
  EXPECT_EQ(tier({.host_cache_memory = kKiB}, machine(16 * kGiB, {2 * kGiB})), kKiB);
}

class PublishedSizes : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!samples()) GTEST_SKIP() << "QUIRE_SAMPLES names no folder of published configs";
  }

  static Counted count(const std::string& name, const EngineOptions& options = {}) {
    return {*samples() / "configs" / (name + ".json"), options};
  }
};

TEST_F(PublishedSizes, GptOssKeepsItsLayersOnASmallGpuAndFillsItWithExperts) {
  const Counted model = count("openai--gpt-oss-20b");
  EXPECT_EQ(outline_of(model.on(machine(32 * kGiB, {24 * kGiB, 24 * kGiB}))), "cuda:0 native");
  EXPECT_EQ(outline_of(model.on(machine(32 * kGiB, {10 * kGiB, 10 * kGiB}))), "cuda:0 cuda:1 native");
  EXPECT_EQ(outline_of(model.on(machine(32 * kGiB, {6 * kGiB, 6 * kGiB}))), "cuda:0+experts cuda:1+experts native");
  EXPECT_EQ(outline_of(model.on(machine(4 * kGiB, {6 * kGiB}))), "cuda:0+experts+file native");

  const PlacedModel placed = model.on(machine(32 * kGiB, {6 * kGiB}));
  const Placement::Part& part = placed.placement.parts.front();
  EXPECT_EQ(outline_of(placed), "cuda:0+experts native");
  EXPECT_GT(part.weights.gpu + part.pool_bytes + part.step_bytes, 6 * kGiB - kGiB / 32);
  EXPECT_GT(context_of(placed), 16'000);
  EXPECT_TRUE(placed.settings.limits.streams_weights);
  // Four experts of 32.
  EXPECT_NEAR(part.token_reads.host, part.weights.host / 8.0, 1e6);

  const std::optional least = least_gpu_memory(model.weights, model.settings, {}, machine(32 * kGiB, {6 * kGiB}));
  EXPECT_EQ(model.on(machine(32 * kGiB, {least.value()})).placement.parts.front().gpu_expert_bytes, 0);
  EXPECT_FALSE(model.on(machine(32 * kGiB, {*least - kKiB})).placement.parts.back().is_on_gpu());
}

TEST_F(PublishedSizes, ADenseModelFillsEveryGpuBeforeTheCpu) {
  const Counted model = count("meta-llama--Meta-Llama-3.1-8B");
  const PlacedModel placed = model.on(machine(32 * kGiB, {6 * kGiB, kGiB / 8, 6 * kGiB}));
  EXPECT_EQ(outline_of(placed), "cuda:0 cuda:2 cpu portable");
  EXPECT_EQ(name_of(placed.placement.device), "cuda:0,2");
  EXPECT_EQ(placed.placement.too_small.size(), 1);
  EXPECT_GT(placed.placement.weights().gpu, 9 * kGiB);
  EXPECT_GE(context_of(placed), 4096);
  EXPECT_FALSE(placed.settings.limits.streams_weights);
}

TEST_F(PublishedSizes, ADenseModelThatNearlyFitsLosesLittleToThePool) {
  const Counted model = count("meta-llama--Meta-Llama-3.1-8B");
  const std::size_t memory = model.weights.bytes + kGiB / 2;
  EXPECT_THAT(model.on(machine(memory)).placement.weights().file, AllOf(Gt(0), Lt(kGiB)));
  EXPECT_THAT(model.on(machine(32 * kGiB, {memory})).placement.weights().host, AllOf(Gt(0), Lt(3 * kGiB / 2)));
}

TEST_F(PublishedSizes, ASecondGpuIsUsedRatherThanHaveAShortContext) {
  const Counted model = count("meta-llama--Meta-Llama-3.1-8B");
  const std::size_t memory = model.weights.bytes + 2 * kGiB;
  EXPECT_EQ(outline_of(model.on(machine(32 * kGiB, {memory}))), "cuda:0 native");
  const PlacedModel placed = model.on(machine(32 * kGiB, {memory, memory}));
  EXPECT_EQ(outline_of(placed), "cuda:0 cuda:1 native");
  EXPECT_GT(context_of(placed), 100'000);
}

TEST_F(PublishedSizes, AnIntegratedGpuAndTheCpuShareOneMemory) {
  Budgets budgets = machine(12 * kGiB, {8 * kGiB}, DeviceChoice::Kind::vulkan);
  budgets.gpus.front().gpu.kind = "integrated";
  EXPECT_EQ(outline_of(count("meta-llama--Meta-Llama-3.1-8B").on(budgets)), "vulkan:0 cpu+file native");
}

TEST_F(PublishedSizes, OnTheCpuWhatDoesNotFitStreamsAndThePoolKeepsAShare) {
  const Counted model = count("mlx-community--Qwen3.6-35B-A3B-4bit");
  const auto gibibytes = [](std::size_t bytes) { return static_cast<double>(bytes) / kGiB; };
  const PlacedModel whole = model.on(machine(64 * kGiB));
  EXPECT_EQ(outline_of(whole), "cpu portable");
  EXPECT_NEAR(gibibytes(whole.placement.parts.front().pool_bytes), (64 - gibibytes(model.weights.bytes)) / 2, 1);

  const PlacedModel streamed = model.on(machine(8 * kGiB));
  EXPECT_EQ(outline_of(streamed), "cpu+file portable");
  EXPECT_NEAR(gibibytes(streamed.placement.parts.front().pool_bytes), 0.9, 0.2);
  const Placement::Part& part = streamed.placement.parts.front();
  const std::size_t left_to_requests = 8 * kGiB - part.host_bytes - part.pool_bytes - part.step_bytes;
  EXPECT_NEAR(gibibytes(left_to_requests), 0.9, 0.2);

  const Placement limited = model.on({64 * kGiB, 8 * kGiB}).placement;
  EXPECT_NEAR(gibibytes(limited.weights().host), 8, 0.001);
  EXPECT_NEAR(gibibytes(limited.weights().file), gibibytes(model.weights.bytes) - 8, 0.001);
}

}  // namespace
}  // namespace quire::testing
