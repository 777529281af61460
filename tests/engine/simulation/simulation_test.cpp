#include "engine/simulation/simulation.h"

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include <gtest/gtest.h>

#include "base/log.h"
#include "support/support.h"

namespace quire::testing {
namespace {

TEST(Simulation, EveryRequestEndsEqualToItsColdRunAndNoPageIsLost) {
  log::set_level(log::Level::off);  // Thousands of steps fail on purpose.
  constexpr int kMostFailures = 10;
  const unsigned seeds = long_tests() ? 100'000 : 1000;
  std::atomic<unsigned> next_seed = 0;
  std::mutex mutex;
  SimulationReport total;
  int failures = 0;
  const auto work = [&] {
    for (unsigned seed = next_seed++; seed < seeds; seed = next_seed++) {
      const SimulationReport report = simulate(seed);
      const std::lock_guard lock(mutex);
      for (std::size_t event = 0; event < total.counts.size(); ++event) total.counts[event] += report.counts[event];
      EXPECT_EQ(report.failure, "") << "seed " << seed;
      if (!report.failure.empty() && ++failures == kMostFailures) next_seed = seeds;
    }
  };
  std::vector<std::jthread> threads(long_tests() ? std::max(std::thread::hardware_concurrency(), 1U) : 1);
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  if (HasFailure()) return;

  for (std::size_t event = 0; event < total.counts.size(); ++event) {
    std::cout << total.counts[event] << ' ' << kEventNames[event] << '\n';
    EXPECT_GT(total.counts[event], seeds / 10) << kEventNames[event];
  }
  EXPECT_GT(total[Event::overlapped_steps], total[Event::steps] / 4);
}

TEST(Simulation, FailsIfBlocksAreFreedUnderAStepInFlight) {
  int caught = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    const std::string failure = simulate(seed, {.ignores_leases = true}).failure;
    caught += failure == "a block was freed while a step in flight still used it" ? 1 : 0;
  }
  EXPECT_GE(caught, 5);
}

}  // namespace
}  // namespace quire::testing
