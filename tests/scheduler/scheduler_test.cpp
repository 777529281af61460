#include "scheduler/scheduler.h"

#include <gtest/gtest.h>

#include "scheduler/fake_device.h"
#include "scheduler/machine.h"

namespace quire::testing {
namespace {

using std::chrono::microseconds;

TEST(Scheduler, HasNothingToPlanWhenIdle) {
  Machine machine(10);
  machine.finish(machine.add({40, 3}));
  EXPECT_EQ(machine.scheduler.schedule(), nullptr);
}

TEST(Scheduler, StepsWithoutStreamsTakeAboutATenthOfASecond) {
  Machine machine(1000);
  machine.add({4096});
  machine.steps(5);
  EXPECT_NEAR(to_seconds(machine.step()), 0.1, 0.005);
}

TEST(Scheduler, ALongPromptNeitherFreezesAStreamNorStarves) {
  Machine machine(1000);
  const Client& stream = machine.add({10, 10'000});
  machine.steps(10);
  const Duration usual = machine.step();
  EXPECT_LT(machine.finish(machine.add({4096})).first_token, 2 * 4096 * microseconds(1000));
  EXPECT_LE(stream.longest_wait, 6 * usual);
}

TEST(Scheduler, StepsThatStreamTheirWeightsAreNotCutShortEvenBesideAStream) {
  Machine machine(1000, 8, 1, {.streams_weights = true});
  machine.add({10, 10'000});
  machine.steps(10);
  const Client& prompt = machine.add({4 * machine.limits.prompt_tokens});
  machine.steps(4);
  EXPECT_TRUE(prompt.done);
}

TEST(Scheduler, AShortFirstPromptIsOneChunkWhileTheWeightsLoad) {
  for (const bool is_loading : {false, true}) {
    Machine machine(1000);
    machine.scheduler.set_loading(is_loading);
    const Client& prompt = machine.add({200});
    machine.step();
    EXPECT_EQ(prompt.done, is_loading);
  }
}

TEST(Scheduler, AShortPromptOvertakesLongOnes) {
  Machine machine(1000);
  machine.add({4096});
  const Client& second = machine.add({4096});
  machine.steps(50);
  EXPECT_LE(machine.finish(machine.add({20})).first_token, microseconds(110'000));
  EXPECT_FALSE(second.done);
}

TEST(Scheduler, AStreamOfShortPromptsDoesNotStarveALongOne) {
  Machine machine(1000);
  const Client& long_one = machine.add({2000});
  for (int round = 0; round < 200 && !long_one.done; ++round) machine.finish(machine.add({200}));
  EXPECT_TRUE(long_one.done);
}

TEST(Scheduler, TenantsShareTheBudgetHoweverManyRequestsEachHas) {
  Machine machine(4000);
  for (int request = 0; request < 50; ++request) machine.add({.prompt = 500, .tenant = 1, .priority = -9});
  machine.steps(20);
  EXPECT_LT(machine.finish(machine.add({1000})).first_token, microseconds(2'400'000));
}

TEST(Scheduler, AnUrgentRequestOrAnotherTenantTakesAPlaceFromABulkJob) {
  for (const Machine::Ask& person : {Machine::Ask{.prompt = 20}, {.prompt = 20, .tenant = 1, .priority = 99}}) {
    Machine machine(4000, 4);
    for (int request = 0; request < 10; ++request) machine.add({.prompt = 10, .reply = 5000, .priority = 5});
    machine.steps(20);
    EXPECT_LT(machine.finish(machine.add(person)).first_token, microseconds(100'000));
    EXPECT_EQ(machine.scheduler.preemptions(), 1);
  }
}

TEST(Scheduler, ACopyToATierDoesNotPutOffAPreemptionThatIsNeededAnyway) {
  Machine machine(100, 1);
  machine.add({.prompt = 10, .reply = 5000, .priority = 5});
  machine.step();
  const PageLease copy(machine.cache.pool(), machine.cache.pool().allocate(0).page());
  const Client& urgent = machine.add({20});
  machine.steps(2);
  EXPECT_TRUE(urgent.done);
}

TEST(Scheduler, ABulkJobRunsFewerAtOnceRatherThanEvictAConversation) {
  for (const Machine::Ask& bulk : {Machine::Ask{.prompt = 200, .reply = 5, .priority = 1},
                                   {.prompt = 10, .reply = 200, .priority = 1},
                                   {.prompt = 100, .reply = 100, .tenant = 1}}) {
    Machine machine(40, 32);
    const Machine::Ask person{.prompt = 500, .shared = 500};
    machine.finish(machine.add(person));
    std::vector<Client*> jobs(32);
    for (Client*& job : jobs) job = &machine.add(bulk);
    machine.steps(30);
    EXPECT_GT(machine.scheduler.running(), 2);
    for (Client* job : jobs) machine.finish(*job);
    EXPECT_EQ(machine.finish(machine.add(person)).tokens_computed, 1);
  }
}

TEST(Scheduler, UnderPressureTheLeastUrgentNewestWorkIsPreempted) {
  Machine machine(12);
  Client& relaxed = machine.add({.prompt = 10, .reply = 300, .priority = 1});
  Client& old = machine.add({10, 150});
  Client& young = machine.add({10, 150});
  machine.finish(relaxed);
  EXPECT_GT(relaxed.longest_wait, 10 * old.longest_wait);
  EXPECT_EQ(young.tokens_computed, 159);
}

TEST(Scheduler, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  Machine machine(1000);
  std::vector<Client*> clients(8);
  for (Client*& client : clients) client = &machine.add({.prompt = 780, .shared = 770});
  int computed = 0;
  for (Client* client : clients) computed += machine.finish(*client).tokens_computed;
  EXPECT_EQ(computed, 770 + 8 * 10);
}

TEST(Scheduler, ACancelledPrefillKeepsItsProgress) {
  Machine machine(1000);
  Client& first = machine.add({.prompt = 2000, .shared = 2000});
  machine.steps(5);
  machine.scheduler.remove(first.sequence);
  EXPECT_EQ(machine.finish(machine.add({.prompt = 2000, .shared = 2000})).tokens_computed,
            2000 - first.tokens_computed);
}

TEST(Scheduler, AStalledReaderKeepsItsPagesUntilSomebodyNeedsThem) {
  Machine machine(4);
  Client& slow = machine.add({70, 20});
  machine.steps(3);
  machine.scheduler.stall(slow.sequence);
  EXPECT_EQ(machine.scheduler.schedule(), nullptr);
  EXPECT_EQ(machine.cache.pool().usage().held, 3);
  machine.finish(machine.add({90, 5}));
  machine.scheduler.resume(slow.sequence);
  EXPECT_TRUE(machine.finish(slow).done);
}

TEST(RecurrentScheduler, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  for (const int at_once : {1, 3, 8}) {
    Machine machine = hybrid(2000, at_once);
    std::vector<Client*> clients(8);
    for (Client*& client : clients) client = &machine.add({.prompt = 1780, .shared = 1770});
    int computed = 0;
    for (Client* client : clients) computed += machine.finish(*client).tokens_computed;
    EXPECT_EQ(computed, 1770 + 8 * 10) << at_once << " at once";
  }
}

TEST(RecurrentScheduler, ALatecomerSharesAPrefixThatIsBeingComputedWhicheverGoesFirst) {
  for (const int priority : {-1, 1}) {
    Machine machine = hybrid(2000);
    Client& first = machine.add({.prompt = 1200, .shared = 1000});
    machine.steps(5);
    Client& second = machine.add({.prompt = 1010, .priority = priority, .shared = 1000});
    machine.finish(first);
    EXPECT_EQ(machine.finish(second).tokens_computed + first.tokens_computed, 1210);
  }
}

TEST(RecurrentScheduler, ACancelledPrefillKeepsItsProgress) {
  Machine machine = hybrid(1000);
  Client& first = machine.add({.prompt = 2000, .shared = 2000});
  machine.steps(5);
  machine.scheduler.remove(first.sequence);
  EXPECT_EQ(machine.finish(machine.add({.prompt = 2000, .shared = 2000})).tokens_computed,
            2000 - first.tokens_computed);
}

TEST(RecurrentScheduler, APreemptedStreamComputesNothingTwice) {
  Machine machine = hybrid(1000, 1);
  Client& stream = machine.add({10, 100});
  machine.steps(50);
  machine.finish(machine.add({.prompt = 20, .priority = -1}));
  EXPECT_EQ(machine.scheduler.preemptions(), 1);
  EXPECT_EQ(machine.finish(stream).tokens_computed, 109);
}

TEST(RecurrentScheduler, CheckpointsDoNotCutAStepShort) {
  Machine machine = hybrid(1000);
  Client& chat = machine.add({60});
  chat.sequence.cached.chat = {{TokenIndex(10), TokenIndex(30)}, TokenIndex(55)};
  const Batch& batch = machine.scheduler.schedule()->batch;
  EXPECT_EQ(batch.rows(), 60);
  EXPECT_EQ(batch.runs.size(), 4);
}

TEST(RecurrentScheduler, AStateThatAStepIsWritingIsNeitherReusedNorKept) {
  Machine machine = hybrid(100);
  Client& cancelled = machine.add({20, 5});
  machine.step();
  const std::size_t checkpoints = machine.cache.states().checkpoints();
  machine.scheduler.schedule();
  machine.scheduler.remove(cancelled.sequence);
  EXPECT_EQ(machine.cache.pool().usage().leased, 20 + 1);
  machine.scheduler.commit({});
  EXPECT_EQ(machine.cache.states().checkpoints(), checkpoints);
}

/// Failure 5.
TEST(Scheduler, BlocksOfACancelledRequestAreNotReusedWhileItsStepIsInFlight) {
  Machine machine(2, 8, 2);
  FakeDevice device(machine.cache.layout(), machine.table_limits);
  machine.cache.pool().set_probe({[&](std::span<const BlockId> blocks) { device.poison(blocks); }});
  const auto run = [&](const Batch& batch, std::uint64_t frees_before) {
    std::vector<std::uint64_t> outputs(batch.rows());
    device.start(batch, 0, frees_before);
    device.run(batch, batch.entries[0], 1, outputs);
    machine.scheduler.commit({});
    return outputs;
  };
  Client& cancelled = machine.add({20});
  const Plan& late = *machine.scheduler.schedule();
  machine.scheduler.remove(cancelled.sequence);
  EXPECT_EQ(machine.cache.pool().usage().leased, 1);

  // The survivor takes over the slot, but not the block.
  Client& survivor = machine.add({20, 5});
  const Plan& prompt = *machine.scheduler.schedule();
  EXPECT_EQ(prompt.batch.entries[0].slot, late.batch.entries[0].slot);
  EXPECT_EQ(machine.cache.pool().usage().free, 0);
  EXPECT_EQ(run(late.batch, 0), device.expected(cancelled.sequence.cached.tokens, 1));
  EXPECT_EQ(machine.cache.pool().usage().free, 1);
  EXPECT_EQ(run(prompt.batch, 0), device.expected(survivor.sequence.cached.tokens, 1));
  machine.cache.pool().set_probe({});
}

}  // namespace
}  // namespace quire::testing
