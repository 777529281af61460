#include "cache/page_pool.h"

#include <random>
#include <set>

#include <gmock/gmock.h>

namespace quire {
namespace {

using ::testing::ElementsAre;

/// Full layers of a block each, window layers that would all share one, and recurrent pieces of a quarter.
KvLayout layout_on_two_devices() {
  const LayerState full{4, 16};
  const LayerState window{1, 16, 40};
  const std::vector<RecurrentState> states(3, {3, KvLayout::plan({&full, 1}, 16, {}).block_bytes / 4});
  return KvLayout::plan(std::vector{full, window, window, full, window, full, full}, 16, {}, states)
      .spread_over({2, {0, 0, 0, 1, 1, 1, 1}, {0, 1, 1}});
}

TEST(PoolOnDevices, NoBlockHoldsLayersOfTwoDevicesAndEachSetsAsideItsLargestShare) {
  const KvLayout layout = layout_on_two_devices();
  EXPECT_THAT(layout.block_devices, ElementsAre(ElementsAre(0, 1, 1, 1), ElementsAre(0, 1), ElementsAre(0, 1, 1)));
  EXPECT_EQ(layout.blocks_on(0, 100), 50);
  EXPECT_EQ(layout.blocks_on(1, 100), 75);
}

TEST(PoolOnDevices, NoDeviceRunsOutOrSharesABlockWhateverPagesFillThePool) {
  constexpr std::size_t kBlocks = 100;
  const KvLayout layout = layout_on_two_devices();
  PagePool pool(layout, kBlocks, 3, BlockList(0));
  EXPECT_EQ(pool.blocks_per_page(pool.feature_group()), 6);

  std::mt19937 random(1);
  std::vector<PageHold> holds;
  for (int round = 0; round < 4000; ++round) {
    // One kind prevails for long enough to fill the pool.
    const int group = static_cast<int>(round % 1000 < 800 ? round / 1000 : random() % 4);
    while (pool.usage().free < pool.blocks_per_page(group)) holds.erase(holds.begin() + random() % holds.size());
    holds.push_back(pool.allocate(group));
    std::set<BlockId> blocks;
    for (const PageHold& hold : holds) {
      for (const BlockId block : pool.blocks(hold.page())) ASSERT_TRUE(blocks.insert(block).second);
    }
    ASSERT_EQ(blocks.size(), pool.used_blocks(0) + pool.used_blocks(1));
  }
  for (const int device : {0, 1}) EXPECT_EQ(pool.touched_blocks(device), layout.blocks_on(device, kBlocks));
}

}  // namespace
}  // namespace quire
