#include "kv_transfer/tiers/disk_tier.h"

#include <thread>

#include <gmock/gmock.h>

#include "base/clock.h"
#include "kv_transfer/tiers/ledger.h"
#include "support/support.h"

namespace quire::tiers {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kFileBytes = 16 << 10;
constexpr std::size_t kLimit = 20 * kFileBytes;

/// Higher numbers are later.
Key numbered(int number, std::uint8_t owner = 0) {
  const Stamp stamp(std::chrono::hours(1 + number));
  return {.owner = {owner}, .digest = {static_cast<std::uint8_t>(number)}, .stamp = stamp, .arrival = stamp};
}

bool write(Tier& tier, const Key& key) {
  const Record record{key, std::string(kFileBytes, 'x')};
  return tier.write(std::array{&record});
}

bool has(Tier& tier, const Key& key) {
  return tier.find(std::array{key}).front();
}

std::size_t bytes_in(const fs::path& folder) {
  std::size_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

TEST(DiskTier, TwoWritersKeepOneFolderWithinItsLimit) {
  const quire::testing::ScratchFolder folder;
  const auto fill = [&](std::uint8_t owner) {
    const std::unique_ptr<Tier> tier = make_disk_tier(folder.path(), kLimit);
    for (int number = 0; number < 100; ++number) write(*tier, numbered(number, owner));
  };
  std::thread other(fill, 1);
  fill(2);
  other.join();
  EXPECT_LE(bytes_in(folder.path()), kLimit);
  EXPECT_GE(bytes_in(folder.path()), kLimit * 3 / 4);
}

TEST(DiskTier, TheEarliestGoFirstAndFindingRenews) {
  const quire::testing::ScratchFolder folder;
  const std::unique_ptr<Tier> tier = make_disk_tier(folder.path(), kLimit);
  for (int number = 0; number < 10; ++number) write(*tier, numbered(number));
  Key renewed = numbered(0);
  renewed.stamp = numbered(99).stamp;
  EXPECT_TRUE(has(*tier, renewed));
  for (int number = 10; number < 25; ++number) write(*tier, numbered(number));
  EXPECT_TRUE(has(*tier, numbered(0)));
  EXPECT_FALSE(has(*tier, numbered(1)));
  EXPECT_TRUE(has(*tier, numbered(24)));
}

TEST(DiskTier, ADamagedCountIsMadeAfreshAndOtherFilesAreLeftAlone) {
  const quire::testing::ScratchFolder folder;
  const std::unique_ptr<Tier> tier = make_disk_tier(folder.path(), kLimit);
  const std::array others{folder.write("notes.kv", "mine"), folder.write("pages/notes.txt", "mine")};
  for (int number = 0; number < 60; ++number) {
    if (number % 10 == 0) folder.write("pages/usage", std::string(32, '\0'));
    write(*tier, numbered(number));
    ASSERT_LE(bytes_in(folder.path()), kLimit);
  }
  tier->forget({to_hex(TenantTag{})});
  EXPECT_FALSE(has(*tier, numbered(59)));
  for (const fs::path& other : others) EXPECT_TRUE(fs::exists(other));
}

TEST(DiskTier, WithoutASizeItKeepsTheOneThatTheFolderWasGivenAndNeverShrinksIt) {
  const quire::testing::ScratchFolder folder;
  const std::unique_ptr<Tier> large = make_disk_tier(folder.path(), 3 * kLimit);
  const std::unique_ptr<Tier> unsized = make_disk_tier(folder.path(), 0);
  make_disk_tier(folder.path(), kLimit)->open();
  for (int number = 0; number < 100; ++number) write(*unsized, numbered(number));
  EXPECT_LE(bytes_in(folder.path()), kLimit);

  for (int number = 100; number < 130; ++number) write(*large, numbered(number));
  const std::size_t before = bytes_in(folder.path());
  write(*unsized, numbered(130));
  EXPECT_EQ(bytes_in(folder.path()), before + kFileBytes);
}

TEST(DiskTier, TheLimitLeavesAFifthOfASmallDiskAndAGibibyteOfALargeOne) {
  constexpr std::uint64_t kGibibyte = 1 << 30;
  EXPECT_EQ(limit_for(10 * kGibibyte, {1000, 100}).bytes, 800);
  EXPECT_EQ(limit_for(10 * kGibibyte, {1000, 100}).files, 80);
  EXPECT_EQ(limit_for(10 * kGibibyte, {8 * kGibibyte, kGibibyte}).bytes, 7 * kGibibyte);
  EXPECT_EQ(limit_for(10 * kGibibyte, {80 * kGibibyte, kGibibyte}).bytes, 10 * kGibibyte);
}

TEST(DiskTier, ADeletionGoesByLabelsAndRefusesTheWritesOfEarlierRequests) {
  const quire::testing::ScratchFolder folder;
  const std::unique_ptr<Tier> tier = make_disk_tier(folder.path(), kLimit);
  std::array keys{numbered(1, 1), numbered(1, 2), numbered(1, 3), numbered(1, 4), numbered(1, 5)};
  keys[2].tenant = {7};
  for (const Key& key : keys) write(*tier, key);
  for (const char* label : {"0400000000000000-0000000000000000.owner", "0500000000000000-0000000000000000.owner"}) {
    EXPECT_TRUE(fs::remove(folder.path() / "pages" / label));
  }
  make_disk_tier(folder.path(), 0)->forget({to_hex(TenantTag{}), {to_hex(keys[4].owner)}});
  EXPECT_THAT(tier->find(keys), ::testing::ElementsAre(false, false, true, false, true));
  EXPECT_TRUE(fs::exists(folder.path() / "pages/0000000000000000.deleted"));

  EXPECT_FALSE(write(*tier, keys[0]));
  EXPECT_FALSE(has(*tier, keys[0]));
  EXPECT_TRUE(write(*tier, keys[2]));
  keys[0].arrival = system_clock().calendar();
  EXPECT_TRUE(write(*tier, keys[0]));
}

TEST(DiskTier, AFolderThatIsDeletedIsMadeAgainAndIsPrivate) {
  const quire::testing::ScratchFolder scratch;
  const fs::path folder = scratch.path() / "a" / "cache";
  const std::unique_ptr<Tier> tier = make_disk_tier(folder, kLimit);
  tier->open();
  fs::remove_all(folder);
  write(*tier, numbered(1));
  EXPECT_TRUE(has(*tier, numbered(1)));
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry.path();
  }
}

}  // namespace
}  // namespace quire::tiers
