#include <atomic>
#include <thread>
#include <tuple>

#include <gtest/gtest.h>

#include "engine/harness.h"

namespace quire::testing {
namespace {

/// A model, and whether there is a disk.
class Storm : public ::testing::TestWithParam<std::tuple<const char*, bool>> {};

TEST_P(Storm, OfCancelsAndClearsInATightPoolChangesNoSurvivingReply) {
  const auto [name, has_disk] = GetParam();
  const std::filesystem::path model = tiny_model(name);
  const ScratchFolder disk;
  EngineOptions options{.threads = 3, .max_context = 200, .kv_bits = 8};
  std::vector<EngineRequest> requests(8);
  for (int at = 0; at < 8; ++at) requests[at] = request_for(random_tokens(20 + 15 * at, at % 2), 30, at);
  const std::vector<StreamUpdate> cold = run_cold(model, options, requests);
  options.cache_memory = 2 * smallest_pool(model, options);
  if (has_disk) {
    options.tiers.cache_dir = disk.path();
    Engine earlier(model, options);
    for (EngineRequest request : requests) {
      request.tenant = "odd";
      run(earlier, request);
    }
  }
  Engine engine(model, options);

  const auto client = [&](int number) {
    for (int round = 0; round < 12; ++round) {
      const int which = (number + 3 * round) % 8;
      EngineRequest request = requests[which];
      request.tenant = number % 2 == 0 ? "even" : "odd";
      std::atomic<int> updates = 0;
      std::vector<Stream> streams = engine.submit({request}, [&] { ++updates; });
      if (round % 3 == 0) {
        if (number % 2 == 0) streams[0].wait();
        continue;
      }
      if (round == number) engine.clear_cache(request.tenant);
      EXPECT_EQ(streams[0].drain().tokens, cold[which].tokens);
      EXPECT_GT(updates, 0);
      const EngineStats stats = engine.stats();
      EXPECT_EQ(stats.used_bytes + stats.cached_bytes + stats.free_bytes, stats.total_bytes);
    }
  };
  {
    std::vector<std::jthread> clients(6);
    for (int number = 0; number < 6; ++number) clients[number] = std::jthread(client, number);
  }
  engine.clear_cache("nobody");  // Returns once the loop has seen every cancel.
  while (engine.stats().pending_writes > 0) std::this_thread::yield();
  engine.clear_cache("nobody");  // And once it has ended their leases.
  const EngineStats stats = engine.stats();
  EXPECT_EQ(stats.used_bytes, 0);
  EXPECT_GT(stats.cached_tokens, 0);
  if (!has_disk) return;
  EXPECT_GT(stats.tiers.at(0).read_bytes, 0);
  EXPECT_EQ(stats.tiers.at(0).failures, 0);
}

INSTANTIATE_TEST_SUITE_P(Threads, Storm, ::testing::Combine(::testing::Values("gpt_oss", "qwen3_5"), ::testing::Bool()),
                         [](const auto& test) {
                           return std::get<0>(test.param) + std::string(std::get<1>(test.param) ? "_with_a_disk" : "");
                         });

TEST(Threads, AReaderThatLagsHoldsBackOnlyItsOwnRequest) {
  Engine engine(tiny_model("mistral"), {.threads = 1, .max_num_seqs = 1});
  Stream unread = engine.submit(request_for({1}, 2000));
  EXPECT_EQ(run(engine, request_for({2}, 5)).tokens.size(), 5);
  EXPECT_LT(engine.stats().generated_tokens, 1100);
  EXPECT_EQ(unread.drain().tokens, run_cold(tiny_model("mistral"), {}, {request_for({1}, 2000)})[0].tokens);
}

TEST(Threads, StreamsEndWhenTheirEngineDoes) {
  std::optional<Engine> engine(std::in_place, tiny_model("llama"), EngineOptions{});
  Stream stream = engine->submit(request_for({1}, 2000));
  engine.reset();
  EXPECT_EQ(stream.drain().finish, FinishReason::cancelled);
}

}  // namespace
}  // namespace quire::testing
