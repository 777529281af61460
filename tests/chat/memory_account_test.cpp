#include "chat/runtime/memory_account.h"

#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "base/interrupts.h"
#include "support/support.h"

namespace quire {
namespace {

using testing::error_of;
using ::testing::HasSubstr;

constexpr std::size_t kMebibyte = std::size_t{1} << 20;

TEST(MemoryAccount, IsChargedForWhatItsWorkKeepsAndNotForWhatItDrops) {
  MemoryBudget budget(4 * kMebibyte);
  std::string kept;
  {
    MemoryAccount account(budget);
    account.measure({}, [&] {
      const std::string dropped(20 * kMebibyte, 'x');
      check_interrupts();
      kept = dropped.substr(0, 3 * kMebibyte);
    });
    EXPECT_NEAR(budget.used_bytes(), 3 * kMebibyte, 8192);
    EXPECT_THAT(error_of([&] { account.set_buffers(2 * kMebibyte); }), HasSubstr("needs at least 5"));
    EXPECT_THAT(error_of([&] { MemoryAccount(budget).set_buffers(2 * kMebibyte); }), HasSubstr("too many large"));
    account.measure({}, [&] { std::string().swap(kept); });
    EXPECT_EQ(budget.used_bytes(), 0);
    account.set_buffers(4 * kMebibyte);
    MemoryAccount(budget).set_buffers(1000);
  }
  EXPECT_EQ(budget.used_bytes(), 0);
}

TEST(MemoryAccount, EndsWorkThatOutgrowsTheBudgetAndItsScratchMemory) {
  MemoryBudget budget(8 * kMebibyte);
  for (int round = 0; round < 2; ++round) {
    std::vector<std::string> pieces;
    const auto grow = [&] {
      for (;; check_interrupts(kMebibyte)) pieces.emplace_back(kMebibyte, 'x');
    };
    EXPECT_THAT(error_of([&] { MemoryAccount(budget).measure({}, grow); }), HasSubstr("--max-buffered"));
    EXPECT_NEAR(pieces.size(), 8 + (MemoryBudget::kScratchBytes >> 20), 1);
  }
}

TEST(MemoryAccount, LeavesOutWhatHasABudgetOfItsOwn) {
  MemoryBudget budget(kMebibyte);
  MemoryAccount account(budget);
  std::string pixels;
  account.measure({}, [&] {
    const UncountedScope uncounted;
    pixels.resize(2 * kMebibyte);
  });
  EXPECT_EQ(budget.used_bytes(), 0);
}

TEST(MemoryAccount, EndsWorkThatIsCancelled) {
  MemoryBudget budget(kMebibyte);
  std::stop_source stop;
  int rounds = 0;
  const auto spin = [&] {
    for (;; check_interrupts()) {
      if (++rounds == 3) stop.request_stop();
    }
  };
  EXPECT_THAT(error_of([&] { MemoryAccount(budget).measure(stop.get_token(), spin); }), HasSubstr("cancelled"));
  EXPECT_EQ(rounds, 3);
}

}  // namespace
}  // namespace quire
