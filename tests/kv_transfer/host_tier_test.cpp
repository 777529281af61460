#include "kv_transfer/host_tier.h"

#include <gmock/gmock.h>

namespace quire {
namespace {

using ::testing::ElementsAre;

constexpr std::size_t kHostBlockBytes = 1000;

constexpr std::size_t room_for_blocks(std::size_t blocks) {
  return blocks * (kHostBlockBytes + HostTier::kBookkeepingBytes);
}

tiers::Key host_key(std::uint8_t name, int second, std::uint8_t tenant = 0) {
  return {.stamp = tiers::Stamp(std::chrono::seconds(second)), .tenant = {tenant}, .local_digest = {name}};
}

bool store_in(HostTier& tier, const tiers::Key& key, std::size_t blocks = 1) {
  const std::shared_ptr<HostTier::Page> page = tier.add(key, blocks);
  if (page) page->mark_filled();
  return page != nullptr;
}

/// Of the first ten.
std::vector<int> names_in(const HostTier& tier) {
  std::vector<int> names;
  for (std::uint8_t name = 0; name < 10; ++name) {
    if (tier.get(host_key(name, 0))) names.push_back(name);
  }
  return names;
}

TEST(HostTier, CountsItsBookkeepingAgainstItsSize) {
  HostTier tier(room_for_blocks(4) - 1, kHostBlockBytes);
  EXPECT_TRUE(store_in(tier, host_key(0, 1), 3));
  EXPECT_FALSE(store_in(tier, host_key(1, 2), 4));
  EXPECT_THAT(names_in(tier), ElementsAre(0)) << "nothing is dropped for a page that can never fit";

  HostTier empty(1, kHostBlockBytes);
  EXPECT_FALSE(store_in(empty, host_key(0, 1)));
}

TEST(HostTier, DropsTheLeastRecentlyUsedFirst) {
  HostTier tier(room_for_blocks(3), kHostBlockBytes);
  for (std::uint8_t name = 0; name < 3; ++name) store_in(tier, host_key(name, name));
  EXPECT_THAT(tier.find(std::array{host_key(0, 5), host_key(7, 5)}), ElementsAre(true, false));
  EXPECT_TRUE(store_in(tier, host_key(3, 6), 2));
  EXPECT_THAT(names_in(tier), ElementsAre(0, 3));
}

TEST(HostTier, APageThatIsAddedAgainIsRenewed) {
  HostTier tier(room_for_blocks(2), kHostBlockBytes);
  store_in(tier, host_key(0, 1));
  store_in(tier, host_key(1, 2));
  EXPECT_FALSE(store_in(tier, host_key(0, 3)));
  EXPECT_TRUE(store_in(tier, host_key(2, 4)));
  EXPECT_THAT(names_in(tier), ElementsAre(0, 2));
}

TEST(HostTier, KeepsTheStartOfASequenceThatIsTooLongForIt) {
  HostTier tier(room_for_blocks(3), kHostBlockBytes);
  tiers::KeyChain chain({}, {});
  chain.extend(std::vector<TokenId>(5 * kPageTokens));
  std::vector<tiers::Key> keys(5);
  for (int page = 0; page < 5; ++page) store_in(tier, keys[page] = chain.key(0, end_of_page(page)));
  EXPECT_THAT(tier.find(keys), ElementsAre(true, true, true, false, false));

  ASSERT_TRUE(store_in(tier, {.stamp = tiers::Stamp::max()}));
  EXPECT_THAT(tier.find(keys), ElementsAre(true, true, false, false, false));
}

TEST(HostTier, APageIsFoundOnlyOnceItIsFilled) {
  HostTier tier(room_for_blocks(2), kHostBlockBytes);
  const auto page = tier.add(host_key(0, 1), 1);
  EXPECT_THAT(tier.find(std::array{host_key(0, 1)}), ElementsAre(false));
  EXPECT_EQ(tier.get(host_key(0, 1)), nullptr);
  EXPECT_EQ(tier.add(host_key(0, 1), 1), nullptr);
  page->mark_filled();
  EXPECT_EQ(tier.get(host_key(0, 1)), page);
}

TEST(HostTier, BlocksThatAreBeingReadAreNotGivenAway) {
  HostTier tier(room_for_blocks(2), kHostBlockBytes);
  store_in(tier, host_key(0, 1));
  store_in(tier, host_key(1, 2));
  auto read = tier.get(host_key(0, 0));
  ASSERT_TRUE(store_in(tier, host_key(2, 3)));
  EXPECT_NE(tier.get(host_key(2, 0))->blocks().front(), read->blocks().front());

  read.reset();
  EXPECT_TRUE(store_in(tier, host_key(3, 4)));
  EXPECT_THAT(names_in(tier), ElementsAre(2, 3));
}

TEST(HostTier, ForgetsOneTenantEvenWhereACopyIsUnderWay) {
  HostTier tier(room_for_blocks(3), kHostBlockBytes);
  store_in(tier, host_key(0, 1, 1));
  store_in(tier, host_key(1, 1, 2));
  auto under_way = tier.add(host_key(2, 1, 1), 1);
  tier.forget({1});
  under_way->mark_filled();
  under_way.reset();
  EXPECT_TRUE(store_in(tier, host_key(3, 0), 2)) << "its blocks are free";
  EXPECT_THAT(names_in(tier), ElementsAre(1, 3));
}

}  // namespace
}  // namespace quire
