#include "chat/runtime/worker_pool.h"

#include <functional>
#include <latch>
#include <utility>

#include <gmock/gmock.h>

#include "support/support.h"

namespace quire {
namespace {

using ::testing::ElementsAre;

class Step final : public WorkerPool::Task {
 public:
  explicit Step(std::function<void()> work) : work_(std::move(work)) {}
  void run() override { work_(); }

 private:
  std::function<void()> work_;
};

class WorkerPoolTest : public ::testing::Test {
 protected:
  void submit(WorkerPool& pool, const std::string& queue, std::function<void()> work) {
    pool.submit(queue, steps.emplace_back(std::make_shared<Step>(std::move(work))));
  }

  /// Takes a thread until `released` opens.
  void occupy(WorkerPool& pool, const std::string& queue) {
    submit(pool, queue, [this] { released.wait(); });
    while (pool.waiting() > 0) std::this_thread::yield();
  }

  std::vector<std::shared_ptr<Step>> steps;
  std::latch released{1};
};

TEST_F(WorkerPoolTest, OneQueueNeverTakesEveryThread) {
  std::latch served(1);
  WorkerPool pool({.threads = 3, .threads_per_queue = 2}, "");
  for (int count = 0; count < 10; ++count) submit(pool, "greedy", [this] { released.wait(); });
  submit(pool, "modest", [&] { served.count_down(); });
  served.wait();
  while (pool.waiting() > 8) std::this_thread::yield();
  EXPECT_EQ(pool.waiting(), 8);
  released.count_down();
}

TEST_F(WorkerPoolTest, QueuesTakeTurnsAndADroppedTaskIsNotRun) {
  std::vector<std::string> order;
  std::latch ended(5);
  WorkerPool pool({.threads = 1}, "");
  occupy(pool, "a");
  for (const std::string name : {"a1", "a2", "a3", "b1", "b2", "c1"}) {
    submit(pool, name.substr(0, 1), [&, name] {
      order.push_back(name);
      ended.count_down();
    });
  }
  steps.pop_back();
  released.count_down();
  ended.wait();
  EXPECT_THAT(order, ElementsAre("b1", "a1", "b2", "a2", "a3"));
}

TEST_F(WorkerPoolTest, AQueueHasALimitOfItsOwnThatDroppedTasksLeave) {
  WorkerPool pool({.threads = 1, .tasks_per_queue = 2}, "waiting");
  occupy(pool, "a");
  submit(pool, "a", [] {});
  const std::weak_ptr<Step> second = steps.back();
  EXPECT_THAT(testing::error_of([&] { submit(pool, "a", [] {}); }),
              ::testing::HasSubstr("too many requests are waiting"));
  submit(pool, "b", [] {});
  std::erase(steps, second.lock());
  submit(pool, "a", [] {});
  EXPECT_EQ(pool.waiting(), 2);
  released.count_down();
}

}  // namespace
}  // namespace quire
