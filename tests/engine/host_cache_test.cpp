#include "engine/gpus.h"
#include "engine/host_cache_fixture.h"

namespace quire::testing {
namespace {

TEST_F(HostCache, AnEvictedConversationComesBackWithoutAPrefill) {
  for (const char* model : {"llama", "gemma3", "qwen3_next", "deepseek_v32"}) {
    SCOPED_TRACE(model);
    use(model, {});
    expect_return_without_prefill();
  }
}

TEST_F(HostCache, AnImageComesBackWithoutBeingEncodedAndServesNoOtherImage) {
  for (const char* name : {"gemma3_siglip", "qwen3_5_vision"}) {
    SCOPED_TRACE(name);
    use(name, {});
    *options_.cache_memory += 2 * state_bytes(model_, options_);  // For the checkpoints around the image.
    Engine engine(model_, options_);
    const Vision& vision = *engine.info().vision;
    const auto asking_about = [&](unsigned seed) {
      return PromptParts(vision).text(9, 1).image(random_image(vision, {64, 48}, seed)).text(25, 2).ask(3);
    };
    const std::vector requests{asking_about(1), asking_about(2)};
    const std::vector<StreamUpdate> cold = run_cold(model_, options_, requests);
    run(engine, requests[0]);
    evict(engine, "", 12);
    await_writes(engine);

    const std::uint64_t encoded = engine.stats().encoded_tiles;
    expect_hits({run(engine, requests[0])}, requests, cold, "restored");
    EXPECT_GT(tier_stats(engine, "host").read_bytes, 0);
    EXPECT_EQ(engine.stats().encoded_tiles, encoded);
    const StreamUpdate other = run(engine, requests[1]);
    EXPECT_EQ(other.tokens, cold[1].tokens);
    EXPECT_LE(other.cached_tokens, 9);
  }
}

TEST_F(HostCache, WithoutItAnEvictedConversationIsComputedAgain) {
  options_.host_cache_memory = 0;
  Engine engine(model_, options_);
  ask(engine);
  evict(engine);
  EXPECT_EQ(ask(engine), 0);
  EXPECT_TRUE(engine.stats().tiers.empty());
}

TEST_F(HostCache, TheNextTurnResumesAtTheEndOfTheReply) {
  const EngineRequest next = request_for(followed_by(request_.prompt, cold_), 3);
  const StreamUpdate cold = run_cold(model_, options_, {next}).front();
  Engine engine(model_, options_);
  ask(engine);
  evict(engine);
  await_writes(engine);
  const StreamUpdate reply = run(engine, next);
  EXPECT_EQ(reply.cached_tokens, next.prompt.size() - 1);
  EXPECT_EQ(reply.tokens, cold.tokens);
}

TEST_F(HostCache, HoldsNoMoreThanItsSize) {
  options_.host_cache_memory = 4 * *options_.cache_memory;
  Engine engine(model_, options_);
  const auto hit_after = [&](int conversations) {
    for (int other = 0; other < conversations; ++other) {
      run(engine, request_for(random_tokens(88, 100 + other), 1));
      await_writes(engine);
    }
    const int cached = ask(engine);
    await_writes(engine);
    return cached;
  };
  EXPECT_EQ(hit_after(0), 0);
  EXPECT_EQ(hit_after(2), kPromptTokens - 1);
  EXPECT_EQ(hit_after(8), 0);
}

TEST_F(HostCache, IsPrivateToATenantAndASalt) {
  Engine engine(model_, options_);
  ask(engine, "ann");
  await_writes(engine);
  EXPECT_EQ(ask(engine, "bob"), 0);
  EXPECT_EQ(ask(engine, "ann", "salt"), 0);
  evict(engine, "ann");
  EXPECT_EQ(tier_stats(engine, "host").read_bytes, 0);
  EXPECT_EQ(ask(engine, "ann"), kPromptTokens - 1);
  EXPECT_GT(tier_stats(engine, "host").read_bytes, 0);
}

TEST_F(HostCache, ADeletionEmptiesItOfOneTenant) {
  Engine engine(model_, options_);
  ask(engine, "bob");
  evict(engine, "bob");
  ask(engine, "ann");
  EXPECT_TRUE(engine.clear_cache("ann").tiers_cleared);
  await_writes(engine);
  EXPECT_EQ(ask(engine, "ann"), 0);
  EXPECT_EQ(ask(engine, "bob"), kPromptTokens - 1);
}

TEST_F(HostCache, IsReadBeforeTheDiskAndKeepsWhatCameFromThere) {
  const ScratchFolder folder;
  options_.tiers.cache_dir = folder.path();
  {
    Engine before(model_, options_);
    ask(before);
  }
  Engine engine(model_, options_);
  EXPECT_EQ(ask(engine), kPromptTokens - 1);
  const std::uint64_t from_disk = tier_stats(engine, "disk").read_bytes;
  EXPECT_GT(from_disk, 0);
  evict(engine);
  await_writes(engine);
  EXPECT_EQ(ask(engine), kPromptTokens - 1);
  EXPECT_GT(tier_stats(engine, "host").read_bytes, 0);
  EXPECT_EQ(tier_stats(engine, "disk").read_bytes, from_disk);
}

TEST_F(HostCache, WorksBeforeTheWeightsAreHashedAndKeepsItsPagesAfterwards) {
  const ScratchFolder folder;
  options_.tiers.cache_dir = folder.path();
  HeldHashing hashing;
  Engine engine(model_, options_, hashing.options());
  ask(engine);
  evict(engine);
  EXPECT_EQ(ask(engine), kPromptTokens - 1);
  const std::uint64_t before = tier_stats(engine, "host").read_bytes;
  EXPECT_GT(before, 0);

  evict(engine);
  hashing.release();
  await_writes(engine);
  EXPECT_EQ(ask(engine), kPromptTokens - 1);
  EXPECT_GT(tier_stats(engine, "host").read_bytes, before);
  EXPECT_EQ(tier_stats(engine, "disk").read_bytes, 0);
}

}  // namespace
}  // namespace quire::testing
