#include "kv_transfer/tiers/watchdog.h"

#include <future>
#include <thread>

#include <gmock/gmock.h>

#include "base/error.h"
#include "support/support.h"

namespace quire::tiers {
namespace {

using quire::testing::error_of;
using ::testing::HasSubstr;

TEST(Watchdog, PassesOnWhatTheWorkThrows) {
  EXPECT_EQ(error_of([] { Watchdog().run([](Watchdog::Call& /*call*/) { fail(ErrorKind::io, "no"); }); }), "no");
}

TEST(Watchdog, LeavesAHungCallBehindAndStartsNoOtherUntilItReturns) {
  const Watchdog watchdog(std::chrono::milliseconds(50));
  std::promise<void> release;
  const auto reached_caller = std::make_shared<std::promise<bool>>();
  const auto hang = [released = release.get_future().share(), reached_caller](Watchdog::Call& call) {
    released.wait();
    reached_caller->set_value(call.with_caller([] {}));
  };
  const auto idle = [&] { return error_of([&] { watchdog.run([](Watchdog::Call& /*call*/) {}); }); };
  EXPECT_THAT(error_of([&] { watchdog.run(hang); }), HasSubstr("has not answered"));
  EXPECT_THAT(idle(), HasSubstr("has not returned"));

  release.set_value();
  EXPECT_FALSE(reached_caller->get_future().get());
  while (idle() != "no error") std::this_thread::yield();
}

}  // namespace
}  // namespace quire::tiers
