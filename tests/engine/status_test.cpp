#include "engine/status.h"

#include <gmock/gmock.h>

namespace quire {
namespace {

using std::chrono::minutes;

TEST(EngineStatus, ALongStepIsAHangOnlyOnceItsReadsHaveStopped) {
  EngineStatus status(1);
  WeightUsage weights;
  EXPECT_FALSE(status.fault(weights, minutes(10)));

  status.publish({}, minutes(10), {});
  for (int minute = 11; minute <= 30; ++minute) {
    weights.read_bytes += 4096;
    EXPECT_FALSE(status.fault(weights, minutes(minute)));
  }
  EXPECT_FALSE(status.fault(weights, minutes(31)));
  EXPECT_EQ(status.fault(weights, minutes(33)), "the engine is not making progress");
}

TEST(EngineStatus, AChangedFileIsAFaultAlsoWhileIdle) {
  EXPECT_THAT(EngineStatus(1).fault({.file_has_changed = true}, {}).value_or(""),
              ::testing::HasSubstr("file has changed"));
}

}  // namespace
}  // namespace quire
