#include <numeric>

#include <gtest/gtest.h>

#include "scheduler/machine.h"

namespace quire::testing {
namespace {

using std::chrono::milliseconds;

constexpr Duration kTileTime = milliseconds(4 * 4 * Machine::kTileTokens);

std::vector<int> tiles(int first, int count) {
  std::vector<int> tiles(count);
  std::iota(tiles.begin(), tiles.end(), first);
  return tiles;
}

TEST(Encoding, TakesStepsOfAboutATenthOfASecond) {
  Machine machine(1000);
  const Client& client = machine.add({.tiles = tiles(0, 3)});
  int steps = 0;
  for (; !client.done; ++steps) EXPECT_LE(machine.step(), milliseconds(110));
  EXPECT_EQ(machine.encoder_time, 3 * kTileTime);
  EXPECT_LT(steps, machine.now / milliseconds(70));
}

TEST(Encoding, NeitherFreezesAStreamNorStarves) {
  Machine machine(1000);
  const Client& stream = machine.add({10, 10'000});
  machine.steps(10);
  const Duration usual = machine.step();
  EXPECT_LT(machine.finish(machine.add({.tiles = tiles(0, 3)})).first_token, 2 * 3 * kTileTime);
  EXPECT_LE(stream.longest_wait, 6 * usual);
}

TEST(Encoding, CountsOnlyThePairsWithinAWindowInAWindowedStage) {
  const KvLayout layout;
  const Vision vision{.merge = 1, .window = 4, .stages = {{.per_pair = 1, .windowed = true}, {.per_pair = 1}}};
  const StepSizer sizer(layout, vision);
  const auto windowed_share = [&](Extent grid) {
    const int tokens = static_cast<int>(grid.pixels());
    return sizer.share({{.tokens = {TokenIndex(0), TokenIndex(tokens)}, .grid = grid}, 0, 0, tokens});
  };
  EXPECT_DOUBLE_EQ(windowed_share({2, 3}), 0.5);
  EXPECT_DOUBLE_EQ(windowed_share({32, 32}), 16.0 / (16 + 1024));
}

TEST(Encoding, StopsOnCancelAndARetryGoesOnFromThere) {
  Machine machine(1000);
  Client& cancelled = machine.add({.tiles = {1}});
  machine.steps(6);
  machine.scheduler.remove(cancelled.sequence);
  EXPECT_EQ(machine.scheduler.schedule(), nullptr);
  EXPECT_GT(machine.encoder_time, kTileTime / 4);
  EXPECT_LT(machine.encoder_time, kTileTime);
  machine.finish(machine.add({.tiles = {1}}));
  EXPECT_EQ(machine.encoder_time, kTileTime);
}

TEST(Encoding, AShortPromptOvertakesAnImage) {
  Machine machine(1000);
  machine.add({.tiles = tiles(0, 17)});
  machine.steps(100);
  EXPECT_LE(machine.finish(machine.add({20})).first_token, milliseconds(110));
}

TEST(Encoding, AManyTileImageGivesWayBetweenItsTiles) {
  for (const int tenant : {0, 1}) {
    Machine machine(1000);
    Client& many = machine.add({.tiles = tiles(0, 17)});
    machine.steps(20);
    EXPECT_LT(machine.finish(machine.add({.tenant = tenant, .tiles = {99}})).first_token, 3 * kTileTime);
    machine.finish(many);
    EXPECT_EQ(machine.encoder_time, 18 * kTileTime);
  }
}

TEST(Encoding, AStreamOfSmallImagesDoesNotStarveALargeOne) {
  Machine machine(1000);
  const Client& large = machine.add({.tiles = tiles(1000, 8)});
  for (int round = 0; round < 40 && !large.done; ++round) machine.finish(machine.add({.tiles = {round}}));
  EXPECT_TRUE(large.done);
}

TEST(Encoding, AnUrgentImageDoesNotWaitForWorkThatOutranksTheEncodersHolder) {
  Machine machine(1000);
  machine.add({.priority = 9, .tiles = {1}});
  machine.steps(3);
  machine.add({.prompt = 20'000, .priority = 5});
  EXPECT_LT(machine.finish(machine.add({.tiles = {2}})).first_token, 3 * kTileTime);
}

TEST(Encoding, AStalledReaderDoesNotKeepTheEncoder) {
  Machine machine(1000);
  Client& slow = machine.add({.tiles = {1}});
  machine.steps(3);
  machine.scheduler.stall(slow.sequence);
  EXPECT_TRUE(machine.finish(machine.add({.tiles = {2}})).done);
}

TEST(Encoding, RequestsThatArriveTogetherEncodeAndComputeTheirImageOnce) {
  for (const bool recurrent : {false, true}) {
    for (const int before : {0, 10}) {
      Machine machine = recurrent ? hybrid(2000) : Machine(1000);
      std::vector<Client*> clients(8);
      for (Client*& client : clients)
        client = &machine.add({.prompt = before + 30, .shared = before, .tiles = {1, 2, 3}});
      int computed = 0;
      for (Client* client : clients) computed += machine.finish(*client).tokens_computed;
      EXPECT_EQ(machine.encoder_time, 3 * kTileTime);
      EXPECT_LE(computed, before + 3 * 65 + 8 * 31) << recurrent << ", " << before;
    }
  }
}

TEST(Encoding, ASecondQuestionResumesRightAfterEachImage) {
  Machine machine = hybrid(2000);
  machine.finish(machine.add({.prompt = 40, .tiles = {1, 2}}));
  EXPECT_EQ(machine.finish(machine.add({.prompt = 40, .tiles = {1, 2}})).reused_tokens(), 64 + 1 + 64);
  EXPECT_EQ(machine.finish(machine.add({.prompt = 40, .tiles = {1, 3}})).reused_tokens(), 64);
}

TEST(Features, AreNotNeededInsideACachedPrefix) {
  Machine machine(6);
  machine.finish(machine.add({.tiles = {1, 2}}));
  EXPECT_EQ(machine.cache.features().size(), 0);
  EXPECT_EQ(machine.finish(machine.add({.tiles = {1, 2}})).tokens_computed, 1);
  EXPECT_EQ(machine.encoder_time, 2 * kTileTime);
}

TEST(Features, OutlastTheKeysThatAreCheaperToComputeAgain) {
  Machine machine(40);
  machine.finish(machine.add({50}));
  machine.finish(machine.add({.tiles = {1}}));
  machine.finish(machine.add({.tiles = {2}}));
  for (int filler = 0; filler < 10; ++filler) machine.finish(machine.add({120}));
  EXPECT_EQ(machine.finish(machine.add({.tiles = {1}})).reused_tokens(), 0);
  EXPECT_EQ(machine.scheduler.encoder().encoded_tiles(), 2);
}

TEST(Features, AreForgottenWithTheirTenantEvenWhileTheyAreMade) {
  for (const int steps : {3, 100}) {
    Machine machine(1000);
    Client& first = machine.add({.reply = 200, .tiles = {1}});
    machine.steps(steps);
    machine.scheduler.forget(TenantId(0));
    machine.finish(first);
    EXPECT_EQ(machine.cache.pool().usage().free, 1000);
    machine.finish(machine.add({.tiles = {1}}));
    EXPECT_EQ(machine.encoder_time, 2 * kTileTime);
  }
}

TEST(Features, AndNamesLevelOff) {
  Machine machine(50);
  for (int image = 0; image < 300; ++image) machine.finish(machine.add({.tiles = {image}}));
  EXPECT_LE(machine.cache.features().size(), 25);
  EXPECT_LE(machine.cache.tile_names().size(), 50);
}

}  // namespace
}  // namespace quire::testing
