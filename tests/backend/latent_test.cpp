// Which latent rows a token attends to: those within its attention span, and of those the ones that the indexer
// chooses.

#include <numeric>

#include <gmock/gmock.h>

#include "backend/cpu/latent_attention.h"
#include "backend/table_editor.h"

namespace quire::cpu {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

constexpr int kMarks = 320;

struct Setting {
  KvBound bound;
  int chosen = 0;
  std::vector<float> merits;  ///< Each token's index score. The pinned queries double it.
};

/// Each token's value marks that token alone, so the marks in an output are the tokens that were attended to.
std::vector<int> attended(const Setting& setting, int token, int thread_count) {
  const std::array layers{LayerState{.head_dim = kMarks, .key_only_dim = 2}, LayerState{.key_only_dim = 2}};
  const KvLayout layout = KvLayout::plan(layers, 16, setting.bound);
  const Capacity capacity{
      .pool_blocks = layout.peak_blocks(1) * kMarks / kPageTokens, .rows = kMarks, .context = kMarks};
  Batch batch;
  testing::TableEditor(layout, capacity).add_entry(batch, SequenceSlot(0), 0, kMarks);
  ThreadPool threads(thread_count);
  Pool pool(layout, capacity);
  pool.edit_tables(batch.edits);
  LatentAttention latent(*supported_kernels().front(), threads, pool);

  std::array<std::vector<float>, 5> memory;
  const Rows marks = Rows::in(memory[0], kMarks, kMarks);
  const Rows keys = Rows::in(memory[1], kMarks, 2);
  for (int row = 0; row < kMarks; ++row) {
    marks[row][row] = 1;
    keys[row][0] = setting.merits[row];
  }
  latent.store(batch, 0, marks, keys);
  latent.store(batch, 1, marks, keys);

  batch.entries.front().tokens = {TokenIndex(token), TokenIndex(token + 1)};
  std::array<float, 4> constants{1, 0, 2, 0};
  const Rows one{constants.data(), 1, 2};
  const Rows zeros = Rows::in(memory[2], 1, kMarks);
  const Rows chosen = Rows::in(memory[3], 1, setting.chosen);
  const Rows out = Rows::in(memory[4], 1, kMarks);
  latent.choose(batch, 1, {zeros, one, {&constants[2], 1, 2}}, one, chosen);
  latent.attend(batch, 0, {zeros, one, one, 0}, chosen, out);
  std::vector<int> tokens;
  for (int mark = 0; mark < kMarks; ++mark) {
    if (out[0][mark] != 0) tokens.push_back(mark);
  }
  return tokens;
}

std::vector<int> range(int begin, int end) {
  std::vector<int> numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

TEST(Indexer, TakesTheHighestScoresAndOfEqualsTheEarliest) {
  Setting setting{.chosen = 4, .merits = std::vector<float>(kMarks, -1)};
  setting.merits[200] = setting.merits[300] = setting.merits[319] = 3;
  for (const int threads : {1, 3}) {
    EXPECT_THAT(attended(setting, 2, threads), ElementsAre(0, 1, 2));
    EXPECT_THAT(attended(setting, 310, threads), ElementsAre(0, 1, 200, 300));
  }
}

TEST(Indexer, ChoosesWithinTheBoundAndScoresPinnedRowsByThePinnedQuery) {
  Setting setting{.bound = {140, 3}, .chosen = 3, .merits = std::vector<float>(kMarks, 1)};
  setting.merits[100] = 9;  // Dropped by the bound.
  setting.merits[1] = 2;
  setting.merits[190] = setting.merits[200] = setting.merits[310] = 3;
  EXPECT_THAT(attended(setting, 319, 2), ElementsAre(1, 190, 200));

  setting.chosen = 140;
  std::vector<int> all = range(319 - 136, 320);
  all.insert(all.begin(), {0, 1, 2});
  EXPECT_THAT(attended(setting, 319, 2), ElementsAreArray(all));
}

}  // namespace
}  // namespace quire::cpu
