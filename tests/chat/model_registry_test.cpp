#include "chat/models/model_registry.h"

#include <array>
#include <thread>

#include <gtest/gtest.h>

#include "base/wakeup.h"
#include "support/support.h"

namespace quire {
namespace {

constexpr std::array kSharingModels{"models/llama", "models/qwen3", "models/qwen2", "pooling/bert"};

/// Everything that a model gives for one prompt.
StreamUpdate run_prompt(Engine& engine, int seed) {
  EngineRequest request{.max_tokens = 6, .ignore_eos = true, .logprobs = 1};
  request.sampling.seed = seed;
  for (int at = 0; at < 40; ++at) request.prompt.push_back(5 + (seed + at * at) % 60);
  return engine.submit(std::move(request)).drain();
}

/// With room for the weights of two of the decoders.
std::vector<OfferedModel> crowded_models() {
  const std::size_t each = Engine(testing::fixture(kSharingModels[0]), {.threads = 1}).info().weight_bytes;
  const EngineOptions options{.threads = 2, .cache_memory = 1 << 20, .weight_memory = each * 5 / 2};
  const auto resources = std::make_shared<Resources>(options);
  std::vector<OfferedModel> offers;
  for (const char* name : kSharingModels) {
    const auto load = [=](std::function<bool()> unload_one) {
      const Sharing sharing{resources, {}, std::move(unload_one)};
      return std::make_unique<ChatModel>(testing::fixture(name), options, ChatFormat(), SamplingFlags(),
                                         media::ImageOptions(), sharing);
    };
    offers.push_back({.names = {name}, .card = ModelCard::read(testing::fixture(name), {}), .load = load});
  }
  return offers;
}

TEST(ModelRegistry, ModelsOnOneSetOfThreadsComeAndGoAndGiveTheBitsThatTheyGiveAlone) {
  std::vector<StreamUpdate> alone;
  for (const char* name : kSharingModels) {
    Engine engine(testing::fixture(name), {.threads = 1});
    alone.push_back(run_prompt(engine, 1));
  }
  ModelRegistry registry(crowded_models());
  {
    const std::jthread observer([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
        for (const auto& loaded : registry.observe()) EXPECT_FALSE(loaded->model().engine.fault());
      }
    });
    std::array<std::jthread, 4> clients;
    for (std::size_t client = 0; client < clients.size(); ++client) {
      clients[client] = std::jthread([&, client] {
        for (std::size_t round = 0; round < 6; ++round) {
          const std::size_t model = (client + round * (client + 1)) % kSharingModels.size();
          registry.acquire({kSharingModels[(model + 1) % kSharingModels.size()]});  // One that leaves at once.
          Wakeup wakeup;
          const auto lease = registry.acquire({kSharingModels[model]}, [&] { wakeup.notify(); });
          while (!lease->is_ready()) wakeup.wait();
          const StreamUpdate reply = run_prompt(lease->model().engine, 1);
          EXPECT_EQ(reply.tokens, alone[model].tokens);
          EXPECT_EQ(reply.output, alone[model].output);
        }
      });
    }
  }
  std::uint64_t loads = 0;
  for (const ModelStatus& model : registry.list()) loads += model.loads;
  EXPECT_GT(loads, kSharingModels.size());
}

TEST(ModelRegistry, AFailedLoadIsTriedAgainForTheNextRequest) {
  std::vector<OfferedModel> offers = crowded_models();
  offers.front().load = [load = offers.front().load, tries = 0](std::function<bool()> unload_one) mutable {
    if (tries++ == 0) throw std::bad_alloc();
    return load(std::move(unload_one));
  };
  ModelRegistry registry(std::move(offers));
  EXPECT_THROW(registry.acquire({})->wait(), Error);
  EXPECT_EQ(run_prompt(registry.acquire({})->wait().engine, 1).finish, FinishReason::length);
}

}  // namespace
}  // namespace quire
