// Images whose tokens see one another in the language model. Replies are compared for equality with the same request
// alone and cold, where each image is one chunk.

#include "engine/gpus.h"
#include "engine/setup/settings.h"
#include "engine/setup/stored_model.h"

namespace quire::testing {
namespace {

class BidirectionalImages : public ::testing::TestWithParam<GpuCell> {
 protected:
  void SetUp() override {
    if (GetParam().device.kind == DeviceChoice::Kind::cpu) return;
    if (const std::string why = why_no_gpu(GetParam().device); !why.empty()) GTEST_SKIP() << why;
  }

  /// After 25 tokens, an image straddles two pages.
  PromptParts text(int tokens = 25) const { return PromptParts(vision_).text(tokens, tokens); }

  std::vector<StreamUpdate> cold(const std::vector<EngineRequest>& requests) const {
    EngineOptions options = options_;
    options.prefix_cache = false;
    Engine engine(model_, options);
    return run_one_by_one(engine, requests);
  }

  const std::filesystem::path model_ = tiny_model(GetParam().model);
  const Vision vision_ = vision_of(model_);
  const std::shared_ptr<const Image> a_ = random_image(vision_, {100, 70}, 1);
  const std::shared_ptr<const Image> b_ = random_image(vision_, {100, 70}, 2);
  const EngineOptions options_{.device = GetParam().device,
                               .threads = 2,
                               .max_context = 240,
                               .cache_memory = 8 << 20,
                               .kv_bits = GetParam().kv_bits,
                               .max_kv_size = GetParam().max_kv_size};
};

TEST_P(BidirectionalImages, AreExactInStepsSmallerThanAnImageAndResumeInsideOne) {
  // A repeat of the last two resumes before their last token, which is an image's.
  const std::vector requests{text(0).image(a_).text(3, 1).ask(3), text(7).ask(12), text().image(a_).ask(3),
                             text(2).image(b_).image(a_).ask(3)};
  const std::vector<StreamUpdate> expected = cold(requests);
  EngineOptions options = options_;
  options.prefill_step_size = 5;
  Engine engine(model_, options);
  expect_equal(run_together(engine, requests), expected, "batched");
  expect_hits(run_together(engine, requests), requests, expected, "warm");
}

/// The rest have nothing that depends on the device.
class BidirectionalCache : public BidirectionalImages {};

TEST_P(BidirectionalCache, HasNoTokenOfAnImageThatDiffersOnlyAtItsEnd) {
  Bitmap bitmap = Bitmap::black({100, 70});
  const auto ask = [&] {
    const auto image = std::make_shared<Image>(prepare_image(bitmap, vision_.recipe, Detail::automatic));
    return text().image(image).text(2, 1).ask(3);
  };
  Engine engine(model_, options_);
  run(engine, ask());
  std::fill(bitmap.at(90, 69), std::to_address(bitmap.rgb.end()), 255);
  const StreamUpdate reply = run(engine, ask());
  EXPECT_EQ(reply.cached_tokens, 25);
  expect_equal({reply}, cold({ask()}), "after another image");
}

TEST_P(BidirectionalCache, ServesScoringAndAHandoverThatStopInsideAnImage) {
  // A step has 65 rows of logits here, which is less than Gemma 4's image.
  EngineRequest scored = text().image(a_).text(2, 1).ask(2);
  scored.score_prompt = true;
  EngineRequest handed = text().image(b_).ask(2);
  const std::vector<StreamUpdate> expected = cold({scored, handed});
  EngineOptions options = options_;
  options.max_num_seqs = 1;
  options.tiers.peer_key = "shared-key";
  handed.hands_over = true;
  Engine engine(model_, options);
  expect_equal(run_one_by_one(engine, {scored, handed}), expected, "stopping");
  EXPECT_EQ(engine.stats().handovers, 1);
}

TEST_P(BidirectionalCache, RestoresFromDiskUpToAPointInsideAnImage) {
  const ScratchFolder disk;
  const std::vector requests{text().image(a_).ask(3), text(40).image(b_).text(9, 1).ask(3)};
  EngineOptions options = options_;
  options.tiers.cache_dir = disk.path();
  {
    Engine earlier(model_, options);
    run_one_by_one(earlier, requests);
  }
  Engine engine(model_, options);
  expect_hits(run_one_by_one(engine, requests), requests, cold(requests), "from disk");
}

TEST_P(BidirectionalCache, InTheSmallestPoolServesAnImageAtAnySlotAndAfterPreemption) {
  // Each image comes after a full window. No two of the long replies can finish side by side.
  std::vector requests{text(1).ask(200), text(2).ask(200), text(3).image(a_).ask(160)};
  for (const int before : {96, 97, 113, 127}) requests.push_back(text(before).image(b_).text(1, 1).ask(20));
  const std::vector<StreamUpdate> expected = cold(requests);
  EngineOptions options = options_;
  options.cache_memory = smallest_pool(model_, options);
  for (const bool prefix_cache : {false, true}) {
    options.prefix_cache = prefix_cache;
    options.prefill_step_size = prefix_cache ? 7 : 512;
    Engine engine(model_, options);
    expect_equal(run_together(engine, requests), expected, "in the smallest pool");
    EXPECT_GT(engine.stats().preemptions, 0);
    EXPECT_EQ(engine.stats().used_bytes, 0);
  }
}

/// Stored records are named by their group's number, and laid out by its layers.
TEST(BidirectionalLayers, LeaveTheGroupsAsTheyAreForText) {
  for (const char* name : {"gemma3_siglip", "gemma4_moe_vision", "gemma4_unified"}) {
    const StoredModel stored = StoredModel::open(tiny_model(name));
    const KvLayout layout = settle({}, stored.model()).layout;
    std::vector<LayerState> layers = stored.model().layers;
    for (LayerState& layer : layers) layer.bidirectional = false;
    const KvLayout causal = KvLayout::plan(layers, 16, {});
    EXPECT_TRUE(layout.is_bidirectional()) << name;
    EXPECT_TRUE(std::ranges::equal(layout.layers, causal.layers, {}, &LayerPlace::group, &LayerPlace::group)) << name;
  }
}

// The first bound is smaller than any image.
const std::vector<GpuCell> kBidirectionalCpuCells{
    {.model = "gemma3_siglip", .kv_bits = 4, .device = {}},
    {.model = "gemma3_siglip", .kv_bits = 8, .max_kv_size = 10, .device = {}},
    {.model = "gemma4_moe_vision", .device = {}},
    {.model = "gemma4_moe_vision", .kv_bits = 4, .max_kv_size = 30, .device = {}},
    {.model = "gemma4_unified", .kv_bits = 8, .max_kv_size = 90, .device = {}},
};

const std::vector<GpuCell> kBidirectionalGpuCells{
    {.model = "gemma3_siglip", .kv_bits = 8, .max_kv_size = 10},
    {.model = "gemma4_unified", .kv_bits = 4},
    {.model = "gemma3_siglip", .device = kVulkan},
    {.model = "gemma4_unified", .device = kVulkan},
};

std::string name_of_bidirectional_cell(const ::testing::TestParamInfo<GpuCell>& test) {
  return fmt::format("{}_{}_bits_on_{}", test.param.model, test.param.kv_bits, name_of(test.param.device));
}

INSTANTIATE_TEST_SUITE_P(Cpu, BidirectionalImages, ::testing::ValuesIn(kBidirectionalCpuCells),
                         name_of_bidirectional_cell);
INSTANTIATE_TEST_SUITE_P(Gpus, BidirectionalImages, ::testing::ValuesIn(kBidirectionalGpuCells),
                         name_of_bidirectional_cell);
INSTANTIATE_TEST_SUITE_P(Cpu, BidirectionalCache, ::testing::ValuesIn(kBidirectionalCpuCells),
                         name_of_bidirectional_cell);

}  // namespace
}  // namespace quire::testing
