// Failure 1: nothing but the KV that the model needs may grow with the steps.

#include <atomic>
#include <cstdlib>
#include <new>

#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include "engine/pictures.h"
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

/// Two requests in one batch, read once they have settled and again after `steps`.
Growth endure(const char* model, EngineOptions options, int steps) {
  options.threads = 2;
  options.prefix_cache = false;
  Engine engine(tiny_model(model), options);
  Request request = request_for(random_tokens(10, 1), steps + 5000);
  if (const std::optional<Vision>& vision = engine.info().vision) {
    request = PromptParts(*vision).text(10, 1).picture(random_picture(*vision, {64, 32}, 1)).ask(steps + 5000);
  }
  request.logprobs.reset();
  std::vector<Stream> streams = engine.submit({request, request});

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

  // A few arrays, such as those of unread tokens, may still double a few times.
  EXPECT_LT(growth.late.allocations - growth.early.allocations, 100);
  EXPECT_LT(growth.late.heap_bytes - growth.early.heap_bytes, 1 << 20);
  return growth;
}

TEST(Endurance, UnderABoundNothingGrowsInFiftyThousandSteps) {
  const Growth growth = endure("gpt_oss", {.max_kv_size = 256}, 50'000);
  // As a window slides, it spans one page more or less, and a draft may reach into another.
  EXPECT_NEAR(growth.late.used_bytes, growth.early.used_bytes, 4 * 32 * growth.bytes_per_token);
}

TEST(Endurance, RecurrentStateAndBoundedLatentRowsDoNotGrow) {
  for (const char* model : {"qwen3_5_vision", "lfm2", "glm_moe_dsa"}) {
    const int steps = long_tests() ? 50'000 : 4000;
    const Growth growth = endure(model, {.max_context = 60'000, .max_kv_size = 256}, steps);
    // While a step tries a draft, it holds a state for each guess, and perhaps one more page.
    const std::size_t drafts = 2 * Draft::kMostTokens * state_bytes(tiny_model(model), {});
    EXPECT_NEAR(growth.late.used_bytes, growth.early.used_bytes, 4 * 32 * growth.bytes_per_token + drafts) << model;
  }
}

TEST(Endurance, WithoutABoundOnlyTheFullLayersPagesGrow) {
  const Growth growth = endure("gpt_oss", {}, long_tests() ? 50'000 : 4000);
  const std::int64_t full_layers = growth.bytes_per_token / 2;
  EXPECT_NEAR(growth.late.used_bytes - growth.early.used_bytes,
              (growth.late.tokens - growth.early.tokens) * full_layers, 4 * 32 * growth.bytes_per_token);
}

TEST(Endurance, MemoryLevelsOffOverThreeHundredPictures) {
  for (const char* name : {"smolvlm", "qwen3_5_vision"}) {
    SCOPED_TRACE(name);
    EngineOptions options{.threads = 2, .max_context = 100};
    options.cache_memory = 8 * smallest_pool(tiny_model(name), options);
    Engine engine(tiny_model(name), options);
    const Vision vision = engine.info().vision.value_or(Vision());
    const auto about = [&](unsigned picture, unsigned prefix) {
      return PromptParts(vision).text(5, prefix).picture(random_picture(vision, {32, 32}, picture)).text(5, 1).ask(2);
    };
    std::int64_t early = 0;
    for (unsigned picture = 0; picture < 300; ++picture) {
      if (picture == 100) early = heap_bytes();
      run(engine, about(picture, 1));
    }
    // Less than a tenth of the pixels of those that came since.
    fmt::print("over 200 pictures: {} more bytes of heap\n", heap_bytes() - early);
    EXPECT_LT(heap_bytes() - early, 200 * 32 * 32 * 3 / 10);
    EXPECT_GT(engine.stats().evicted_bytes, 0);
    EXPECT_EQ(engine.stats().used_bytes, 0);

    const std::vector last{about(299, 1), about(299, 2)};
    const std::vector<StreamUpdate> replies = run_one_by_one(engine, last);
    expect_equal(replies, run_cold(tiny_model(name), options, last), "warm");
    EXPECT_EQ(replies[0].cached_tokens, last[0].prompt.size() - 1);
    EXPECT_EQ(engine.stats().encoded_views, 300);
  }
}

}  // namespace
}  // namespace quire::testing
