#pragma once

#include "engine/tier_harness.h"

namespace quire::testing {

/// The host's memory as a tier behind a pool that holds one conversation.
class HostCache : public ::testing::Test {
 protected:
  static constexpr int kPromptTokens = 70;

  void SetUp() override { use("llama", {}); }

  void use(const char* model, const DeviceChoice& device) {
    model_ = tiny_model(model);
    options_ = {.device = device, .threads = 1, .max_context = 90, .host_cache_memory = 0};
    // The smallest has no room for a checkpoint beside a sequence's own states.
    options_.cache_memory = smallest_pool(model_, options_) + 2 * state_bytes(model_, options_);
    cold_ = run_cold(model_, options_, {request_}).front();
    options_.host_cache_memory = 16 << 20;
  }

  /// Runs the request, checks its bits, and gives the tokens that came from a cache.
  int ask(Engine& engine, const std::string& tenant = "", const std::string& salt = "") const {
    EngineRequest request = request_;
    request.tenant = tenant;
    request.cache_salt = salt;
    const StreamUpdate reply = run(engine, request);
    EXPECT_EQ(reply.tokens, cold_.tokens);
    return reply.cached_tokens;
  }

  /// Fills the pool with other conversations.
  static void evict(Engine& engine, const std::string& tenant = "", int conversations = 2) {
    for (int other = 0; other < conversations; ++other) {
      EngineRequest request = request_for(random_tokens(88, 100 + other), 1);
      request.tenant = tenant;
      run(engine, request);
    }
  }

  void expect_return_without_prefill() const {
    Engine engine(model_, options_);
    EXPECT_EQ(ask(engine), 0);
    evict(engine);
    await_writes(engine);
    EXPECT_EQ(tier_stats(engine, "host").read_bytes, 0);
    EXPECT_EQ(ask(engine), kPromptTokens - 1);
    EXPECT_GT(tier_stats(engine, "host").read_bytes, 0);
  }

  const EngineRequest request_ = request_for(random_tokens(kPromptTokens, 1), 3);
  std::filesystem::path model_;
  EngineOptions options_;
  StreamUpdate cold_;
};

}  // namespace quire::testing
