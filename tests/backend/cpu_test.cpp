#include <thread>

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "base/thread_pool.h"
#include "support/support.h"

namespace quire::cpu {
namespace {

TEST(ThreadPool, RunsEveryTaskOnceAndBeforeItReturns) {
  for (const int threads : {1, 2, 3, 7}) {
    ThreadPool pool(threads);
    for (int job = 0; job < 2000; ++job) {
      std::vector<int> runs(job % 23);
      pool.run(job % 23, [&](int task, int thread) { runs[task] += thread < threads ? 1 : 100; });
      ASSERT_THAT(runs, ::testing::Each(1));
    }
  }
}

TEST(ThreadPool, SleepingWorkersWakeForTheNextJob) {
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  // Neither task ends until both have started, which takes two threads.
  std::atomic<int> started = 0;
  pool.run(2, [&](int /*task*/, int /*thread*/) {
    for (++started; started < 2;) std::this_thread::yield();
  });
  EXPECT_EQ(started, 2);
}

TEST(CpuBackend, UnknownKernelsAreRefusedWithThoseThatExist) {
  ThreadPool threads(1);
  EXPECT_THAT(testing::error_of([&] { make_cpu_backend(threads, "mmx"); }),
              ::testing::ContainsRegex("'mmx'.*portable"));
}

}  // namespace
}  // namespace quire::cpu
