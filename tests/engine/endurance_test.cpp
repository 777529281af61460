// Failure 1: nothing but the KV that the model needs may grow with the steps.

#include <atomic>
#include <cstdlib>
#include <new>

#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include "engine/images.h"
#include "scheduler/sequence.h"

namespace {

/// By the engine's threads: all but the test's own.
std::atomic<std::int64_t>& engine_allocations() {
  static std::atomic<std::int64_t> count = 0;
  return count;
}

}  // namespace

void* operator new(std::size_t bytes) {
  if (::gettid() != ::getpid()) ++engine_allocations();
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace quire::testing {
namespace {

struct Reading {
  std::int64_t allocations;
  std::int64_t heap_bytes;
  std::int64_t used_bytes;
  std::int64_t tokens;
};

std::int64_t heap_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

struct Growth {
  Reading early;
  Reading late;
  std::int64_t bytes_per_token;
};

/// With the prefix cache and without it.
class Endurance : public ::testing::TestWithParam<bool> {
 protected:
  static Growth endure(const char* model, EngineOptions options, int steps);
};

INSTANTIATE_TEST_SUITE_P(PrefixCache, Endurance, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "On" : "Off"; });

/// Two requests in one batch, read once they have settled and again after `steps`.
Growth Endurance::endure(const char* model, EngineOptions options, int steps) {
  options.threads = 2;
  options.prefix_cache = GetParam();
  // Pages that a bounded stream has left behind stay cached until the pool is full, which this one soon is.
  if (options.prefix_cache && options.max_kv_size) options.cache_memory = 4 * smallest_pool(tiny_model(model), options);
  Engine engine(tiny_model(model), options);
  EngineRequest request = request_for(random_tokens(10, 1), steps + 5000);
  if (const std::optional<Vision>& vision = engine.info().vision) {
    request = PromptParts(*vision).text(10, 1).image(random_image(*vision, {64, 32}, 1)).ask(steps + 5000);
  }
  request.logprobs.reset();
  EngineRequest other = request;
  other.sampling.seed = 2;
  std::vector<Stream> streams = engine.submit({request, other});

  std::array<std::size_t, 2> read{};
  const auto reading_after = [&](std::size_t tokens) {
    while (std::ranges::min(read) < tokens) {
      const std::size_t behind = read[0] <= read[1] ? 0 : 1;
      read[behind] += streams[behind].wait().tokens.size();
    }
    const EngineStats stats = engine.stats();
    return Reading{engine_allocations(), heap_bytes(), static_cast<std::int64_t>(stats.used_bytes),
                   static_cast<std::int64_t>(stats.computed_tokens)};
  };
  const Growth growth{reading_after(1000), reading_after(steps),
                      static_cast<std::int64_t>(engine.info().bytes_per_token)};
  fmt::print("over {} tokens: {} allocations, {} more bytes of heap, {} more bytes of pool\n",
             growth.late.tokens - growth.early.tokens, growth.late.allocations - growth.early.allocations,
             growth.late.heap_bytes - growth.early.heap_bytes, growth.late.used_bytes - growth.early.used_bytes);

  EXPECT_EQ(engine.stats().preemptions, 0);
  // A few arrays, such as those of unread tokens, may still double a few times. Beside that, the cache lists each page
  // that fills, but nothing is allocated for a step.
  const std::int64_t listed_pages = options.prefix_cache ? (growth.late.tokens - growth.early.tokens) / kPageTokens : 0;
  EXPECT_LT(growth.late.allocations - growth.early.allocations, 100 + kPageTokens / 2 * listed_pages);
  EXPECT_LT(growth.late.heap_bytes - growth.early.heap_bytes,
            (1 << 20) + (options.max_kv_size ? 320 : 800) * listed_pages);
  return growth;
}

TEST_P(Endurance, UnderABoundNothingGrowsInFiftyThousandSteps) {
  const Growth growth = endure("gpt_oss", {.max_context = 60'000, .max_kv_size = 256}, 50'000);
  // As a window slides, it spans one page more or less, and a draft may reach into another.
  EXPECT_NEAR(growth.late.used_bytes, growth.early.used_bytes, 4 * 32 * growth.bytes_per_token);
}

TEST_P(Endurance, RecurrentStateAndBoundedLatentRowsDoNotGrow) {
  for (const char* model : {"qwen3_5_vision", "lfm2", "glm_moe_dsa"}) {
    const int steps = long_tests() ? 50'000 : 4000;
    const Growth growth = endure(model, {.max_context = 60'000, .max_kv_size = 256}, steps);
    // While a step tries a draft, it holds a state for each of its tokens, and perhaps one more page.
    const std::size_t drafts = 2 * Draft::kMostTokens * state_bytes(tiny_model(model), {});
    EXPECT_NEAR(growth.late.used_bytes, growth.early.used_bytes, 4 * 32 * growth.bytes_per_token + drafts) << model;
  }
}

TEST_P(Endurance, WithoutABoundOnlyTheFullLayersPagesGrow) {
  const Growth growth = endure("gpt_oss", {}, long_tests() ? 50'000 : 4000);
  const std::int64_t full_layers = growth.bytes_per_token / 2;
  EXPECT_NEAR(growth.late.used_bytes - growth.early.used_bytes,
              (growth.late.tokens - growth.early.tokens) * full_layers, 4 * 32 * growth.bytes_per_token);
}

TEST_P(Endurance, TenantsAndSaltsThatHoldNothingAreFreed) {
  EngineOptions options{.threads = 1, .max_context = 64, .prefix_cache = GetParam()};
  options.cache_memory = 8 * smallest_pool(tiny_model("llama"), options);
  Engine engine(tiny_model("llama"), options);
  const auto ask_as = [&](const std::string& tenant) {
    EngineRequest request = request_for(random_tokens(3, 1), 1);
    request.tenant = request.cache_salt = tenant;
    return run(engine, request);
  };
  engine.enroll("has a key");
  const StreamUpdate first = ask_as("has a key");
  engine.clear_cache("has a key");

  std::int64_t early = 0;
  for (int number = 0; number < 2000; ++number) {
    if (number == 500) early = heap_bytes();
    // A number that is used again brings neither the cache nor the tally of its last tenant.
    const std::string tenant = fmt::format("{:1000}", number);
    ASSERT_EQ(ask_as(tenant).cached_tokens, 0);
    ASSERT_EQ(engine.view(tenant).tally.prompt_tokens, 3);
    const StreamUpdate again = ask_as(tenant);
    ASSERT_EQ(again.tokens, first.tokens);
    ASSERT_EQ(again.cached_tokens, options.prefix_cache ? 2 : 0);
  }
  EXPECT_LT(heap_bytes() - early, 300'000);
  EXPECT_EQ(engine.view("has a key").tally.prompt_tokens, 3);
}

TEST(EnduranceOfImages, MemoryLevelsOffOverThreeHundredImages) {
  for (const char* name : {"smolvlm", "qwen3_5_vision"}) {
    SCOPED_TRACE(name);
    EngineOptions options{.threads = 2, .max_context = 100};
    options.cache_memory = 8 * smallest_pool(tiny_model(name), options);
    Engine engine(tiny_model(name), options);
    const Vision vision = engine.info().vision.value_or(Vision());
    const auto about = [&](unsigned image, unsigned prefix) {
      return PromptParts(vision).text(5, prefix).image(random_image(vision, {32, 32}, image)).text(5, 1).ask(2);
    };
    std::int64_t early = 0;
    for (unsigned image = 0; image < 300; ++image) {
      if (image == 100) early = heap_bytes();
      run(engine, about(image, 1));
    }
    // Less than a tenth of the pixels of those that came since.
    fmt::print("over 200 images: {} more bytes of heap\n", heap_bytes() - early);
    EXPECT_LT(heap_bytes() - early, 200 * 32 * 32 * 3 / 10);
    EXPECT_GT(engine.stats().evicted_bytes, 0);
    EXPECT_EQ(engine.stats().used_bytes, 0);

    const std::vector last{about(299, 1), about(299, 2)};
    const std::vector<StreamUpdate> replies = run_one_by_one(engine, last);
    expect_equal(replies, run_cold(tiny_model(name), options, last), "warm");
    EXPECT_EQ(replies[0].cached_tokens, last[0].prompt.size() - 1);
    EXPECT_EQ(engine.stats().encoded_tiles, 300);
  }
}

}  // namespace
}  // namespace quire::testing
