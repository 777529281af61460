// Two steps in flight, and what a step sends to the device.

#include <gtest/gtest.h>

#include "scheduler/machine.h"

namespace quire::testing {
namespace {

struct NamedModel {
  const char* name;
  Machine::Model model;
};

std::vector<NamedModel> every_layout() {
  return {{"paged", {}},
          {"window", {.layers = {{1, 16}, {1, 16, 40}}}},
          {"hybrid", Machine::hybrid_model()},
          {"recurrent", {.layers = {}, .recurrent = Machine::hybrid_model().recurrent}}};
}

TEST(Overlap, EveryStepOfPromptsAndStreamsIsPlannedAheadWithAllOfThem) {
  for (const auto& [name, model] : every_layout()) {
    Machine machine(2000, 8, 2, model);
    for (int client = 0; client < 4; ++client) machine.add({300, 1000});
    machine.steps(200);
    EXPECT_EQ(machine.overlapped_steps, 200) << name;
    EXPECT_EQ(machine.scheduler.oldest()->batch.tokens, std::vector(4, kLastSampled)) << name;
  }
}

TEST(Overlap, AReplyWastesOneRowUnlessItsEndWasKnown) {
  for (const bool is_known : {false, true}) {
    Machine machine(100, 8, 2);
    Client& client = machine.add({10, 20});
    if (is_known) client.sequence.max_end = TokenIndex(client.length);
    machine.finish(client);
    EXPECT_EQ(machine.rows, is_known ? 29 : 30);
    if (!is_known) machine.step();
    EXPECT_EQ(machine.scheduler.oldest(), nullptr);
    EXPECT_EQ(machine.cache.match(client.sequence.cached, client.sequence.end()).end, TokenIndex(29));
  }
}

TEST(Overlap, AChatsNextTurnReusesAsMuchAsWithOneStepInFlight) {
  for (const auto& [name, model] : every_layout()) {
    for (const int steps_in_flight : {1, 2}) {
      // The pool fills up on the way, and the replies end at every place in a page.
      Machine machine(800, 8, steps_in_flight, model);
      machine.add({10, 10'000});
      std::vector<TokenId> history;
      for (int turn = 0; turn < 70; ++turn) {
        const Client& client = machine.finish(machine.add({.prompt = 20, .reply = 13, .history = history}));
        ASSERT_EQ(client.reused_tokens(), std::max<int>(std::ssize(history) - 1, 0)) << name << ", turn " << turn;
        history = client.sequence.cached.tokens;
      }
      EXPECT_EQ(machine.overlapped_steps > 70 * 12, steps_in_flight == 2) << name;
    }
  }
}

TEST(Overlap, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  for (const auto& [name, model] : every_layout()) {
    Machine machine(2000, 8, 2, model);
    std::vector<Client*> clients(8);
    for (Client*& client : clients) client = &machine.add({.prompt = 1780, .shared = 1770});
    int computed = 0;
    for (Client* client : clients) computed += machine.finish(*client).tokens_computed;
    EXPECT_EQ(computed, 1770 + 8 * 10) << name;
  }
}

TEST(Overlap, TheStepInFlightFinishesBeforeAnybodyIsPreempted) {
  Machine machine(1000, 1, 2, Machine::hybrid_model());
  Client& stream = machine.add({10, 100});
  machine.steps(50);
  Client& urgent = machine.add({.prompt = 20, .priority = -1});
  machine.step();
  EXPECT_EQ(machine.scheduler.preemptions(), 0);
  machine.step();
  EXPECT_TRUE(urgent.done);
  EXPECT_EQ(machine.scheduler.preemptions(), 1);
  EXPECT_EQ(machine.finish(stream).tokens_computed, 109);
}

TEST(Overlap, ASecondStateGivesWayToANewRequest) {
  // There is room for two states and some pages, but not for three.
  Machine machine = hybrid(50, 8, 2);
  machine.add({1, 100});
  machine.steps(10);
  ASSERT_EQ(machine.overlapped_steps, 10);
  const Client& second = machine.add({1, 1});
  machine.steps(2);
  EXPECT_TRUE(second.done);
  EXPECT_EQ(machine.scheduler.preemptions(), 0);
}

TEST(Overlap, ImagesAreEncodedAloneAndTheReplyOverlaps) {
  Machine machine(1000, 8, 2);
  Client& client = machine.add({.reply = 20, .tiles = {1, 2}});
  while (client.sequence.end() == TokenIndex(client.sequence.cached.prompt_length)) machine.step();
  EXPECT_EQ(machine.overlapped_steps, 0);
  machine.finish(client);
  EXPECT_EQ(machine.overlapped_steps, 19);
}

TEST(Overlap, ADraftIsWaitedForOnlyIfItMakesUpForTheHostsTime) {
  for (const int host_milliseconds : {0, 6}) {
    Machine machine(1000, 8, 2);
    machine.host_time = std::chrono::milliseconds(host_milliseconds);
    Client& client = machine.add({10, 200});
    machine.steps(20);
    client.sequence.draft = {2, {Machine::kReplyToken, Machine::kReplyToken}, {0.6F, 0.5F}};
    machine.steps(20);
    EXPECT_EQ(machine.overlapped_steps, host_milliseconds == 0 ? 20 : 40);
    EXPECT_EQ(machine.scheduler.drafted_tokens() > 0, host_milliseconds == 0);
  }
}

TEST(TableEdits, ADecodeStepSendsAsLittleAtALongContextAsAtAShortOne) {
  constexpr int kSteps = 10 * kPageTokens;
  for (const auto& [name, model] : every_layout()) {
    for (const int steps_in_flight : {1, 2}) {
      for (const int context : {1024, 32'768}) {
        Machine machine(4000, 8, steps_in_flight, model);
        Client& client = machine.add({context, 1000});
        while (client.sequence.computed() < TokenIndex(context + 4)) machine.step();
        machine.edits = 0;
        machine.steps(kSteps);
        // Each new page takes an entry and its one block. A checkpoint at an interval takes a new state's list.
        const std::size_t pages = 10 * model.layers.size();
        const bool passes_checkpoint = !model.recurrent.empty() && !model.layers.empty() && context == 1024;
        EXPECT_EQ(machine.edits, 2 * pages + (passes_checkpoint ? 20 : 0)) << name << " at " << context;
      }
    }
  }
}

}  // namespace
}  // namespace quire::testing
