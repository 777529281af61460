// Failure 1: nothing but the KV that the model needs may grow with the steps.

#include <atomic>
#include <cstdlib>
#include <new>

#include <gtest/gtest.h>
#include <malloc.h>
#include <unistd.h>

#include "engine/harness.h"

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
  request.logprobs.reset();
  std::vector<Stream> streams = engine.submit({request, request});

  std::array<std::size_t, 2> read{};
  const auto reading_after = [&](std::size_t tokens) {
    while (std::ranges::min(read) < tokens) {
      const std::size_t behind = read[0] <= read[1] ? 0 : 1;
      read[behind] += streams[behind].wait().tokens.size();
    }
    const EngineStats stats = engine.stats();
    const struct mallinfo2 heap = ::mallinfo2();
    return Reading{engine_allocations(), static_cast<std::int64_t>(heap.uordblks + heap.hblkhd),
                   static_cast<std::int64_t>(stats.used_bytes), static_cast<std::int64_t>(stats.computed_tokens)};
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
  // As a window slides, it spans one page more or less.
  EXPECT_NEAR(growth.late.used_bytes, growth.early.used_bytes, 2 * 32 * growth.bytes_per_token);
}

TEST(Endurance, RecurrentStateAndBoundedLatentRowsDoNotGrow) {
  for (const char* model : {"qwen3_5", "lfm2", "glm_moe_dsa"}) {
    const int steps = long_tests() ? 50'000 : 4000;
    const Growth growth = endure(model, {.max_context = 60'000, .max_kv_size = 256}, steps);
    EXPECT_NEAR(growth.late.used_bytes, growth.early.used_bytes, 2 * 32 * growth.bytes_per_token) << model;
  }
}

TEST(Endurance, WithoutABoundOnlyTheFullLayersPagesGrow) {
  const Growth growth = endure("gpt_oss", {}, long_tests() ? 50'000 : 4000);
  const std::int64_t full_layers = growth.bytes_per_token / 2;
  EXPECT_NEAR(growth.late.used_bytes - growth.early.used_bytes,
              (growth.late.tokens - growth.early.tokens) * full_layers, 2 * 32 * growth.bytes_per_token);
}

}  // namespace
}  // namespace quire::testing
