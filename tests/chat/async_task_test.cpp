#include "chat/runtime/async_task.h"

#include <latch>
#include <thread>

#include <gtest/gtest.h>

#include "base/wakeup.h"
#include "support/support.h"

namespace quire {
namespace {

class AsyncTaskTest : public ::testing::Test {
 protected:
  using Number = std::shared_ptr<int>;

  Number number = std::make_shared<int>(1);
  Wakeup wakeup;
  std::latch met{2};
  TaskOwner owner{"req-1", "a", [this] { wakeup.notify(); }};
  WorkerPool pool{{}, "tested"};
};

TEST_F(AsyncTaskTest, GivesItsStateBackOnlyWhenTheWorkHasEnded) {
  AsyncTask<Number> task(pool, owner, number, [this](Number& state, const std::stop_token&) {
    met.arrive_and_wait();
    ++*state;
  });
  EXPECT_FALSE(task.poll());
  met.count_down();
  wakeup.wait();
  EXPECT_EQ(task.poll(), number);
  EXPECT_EQ(*number, 2);
}

TEST_F(AsyncTaskTest, WorkThatFailsFreesItsStateAndPassesItsErrorOn) {
  AsyncTask<Number> task(pool, owner, number, [](Number&, const std::stop_token&) { fail_field("n", "is odd"); });
  wakeup.wait();
  EXPECT_EQ(number.use_count(), 1);
  EXPECT_EQ(testing::error_of([&] { task.poll(); }), "'n' is odd");
}

TEST_F(AsyncTaskTest, DestroyingItInterruptsItsWork) {
  {
    const AsyncTask<Number> task(pool, owner, number, [this](Number&, const std::stop_token&) {
      for (met.count_down();; std::this_thread::yield()) check_interrupts();
    });
    met.arrive_and_wait();
  }
  wakeup.wait();
  EXPECT_EQ(number.use_count(), 1);
}

}  // namespace
}  // namespace quire
