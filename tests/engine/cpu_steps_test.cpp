// What a step on the CPU does beyond its arithmetic.

#include <gmock/gmock.h>

#include "backend/cpu/kernels.h"
#include "engine/drafts.h"
#include "engine/reference.h"

namespace quire::testing {
namespace {

TEST(CpuStep, HasTenBarriersInALayer) {
  const Json config = read_json_file(tiny_model("qwen3") / "config.json");
  SteppedEngine engine(tiny_model("qwen3"), {.prefix_cache = false, .speculate = Speculate::off});
  const std::vector<TokenId> prompt = random_tokens(512, 1);
  engine.last_logits(prompt, 0);  // The first prompt is cut short, to be timed.
  const std::uint32_t barriers = engine.threads.shared_jobs();
  const std::uint64_t steps = engine.stats().steps;
  engine.last_logits(prompt, 0);
  const int layers = config["num_hidden_layers"];
  EXPECT_THAT(engine.threads.shared_jobs() - barriers,
              ::testing::AllOf(::testing::Gt(layers), ::testing::Le((engine.stats().steps - steps) * 10 * layers)));
}

TEST(CpuStep, UnderNativeNumericsIsCloseAndTheSameInAnyBatch) {
  if (cpu::supported_kernels().front()->round_to_bf16 == nullptr) GTEST_SKIP() << "no bf16 dot products";
  const EngineOptions native{.threads = 2, .numerics = Numerics::native};
  const std::vector requests{request_for(random_tokens(150, 1), 20), request_for(random_tokens(13, 2), 20)};
  for (const char* name : {"llama", "qwen3_moe", "glm4_moe_lite"}) {
    const std::vector<StreamUpdate> cold = run_cold(tiny_model(name), native, requests);
    EXPECT_NE(cold[0].tokens, run_cold(tiny_model(name), {}, requests)[0].tokens) << name;
    Engine engine(tiny_model(name), native);
    expect_equal(run_together(engine, requests), cold, name);
    const std::vector<StreamUpdate> warm = run_one_by_one(engine, requests);
    expect_equal(warm, cold, name);
    EXPECT_EQ(warm[0].cached_tokens, 149);
    EXPECT_LT(compare(name, native).median, 0.03);
  }
}

TEST(CpuStep, NativeRecordsAreNotThePortableOnes) {
  if (cpu::supported_kernels().front()->round_to_bf16 == nullptr) GTEST_SKIP() << "no bf16 dot products";
  const ScratchFolder folder;
  const EngineRequest request = request_for(random_tokens(70, 1), 4);
  const auto hits_under = [&](Numerics numerics) {
    const EngineOptions options{.tiers = {.cache_dir = folder.path()}, .numerics = numerics};
    Engine engine(tiny_model("llama"), options);
    const StreamUpdate reply = run(engine, request);
    expect_equal({reply}, run_cold(tiny_model("llama"), {.numerics = numerics}, {request}), "from the disk");
    return reply.cached_tokens;
  };
  EXPECT_EQ(hits_under(Numerics::portable), 0);
  EXPECT_EQ(hits_under(Numerics::native), 0);
  EXPECT_EQ(hits_under(Numerics::native), 69);
}

}  // namespace
}  // namespace quire::testing
