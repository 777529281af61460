// Attention over latent rows, and the indexer, against the CPU's.

#include "backend/cuda/attention/paged_rig.h"

namespace quire::testing {
namespace {

struct LatentCase {
  const char* name = "";
  int tokens = 0;
  int heads = 0;
  int value_dim = 0;
  int rotary_dim = 0;
  int bits = 16;
  KvBound bound;
  int chosen = 0;  ///< 0 without an indexer.
  int index_heads = 0;
};

RowQueries random_row_queries(Rig& rig, int tokens, int plain, int rotary, unsigned seed) {
  const BufferId in = rig.input(random_table(tokens, plain + 2 * rotary, seed));
  return {{in, 0, plain}, {in, plain, rotary}, ColumnSlice{in, plain + rotary, rotary}};
}

/// Every seventh key is the same, so that many scores are equal.
BufferId add_indexer(Rig& rig, int layer, int tokens, int heads, int chosen) {
  Table keys = random_table(tokens, 32, 3);
  for (int key = 0; key < tokens; key += 7) keys[key] = keys[0];
  const BufferId in = rig.input(keys);
  const BufferId out = rig.buffer(chosen);
  rig.add(op::StoreRow{layer, {in, 0, 24}, {in, 24, 8}});
  rig.add(op::ChooseRows{layer, random_row_queries(rig, tokens, 24 * heads, 8 * heads, 4),
                         rig.whole(rig.input(random_table(tokens, heads, 5))), out});
  return out;
}

constexpr LayerState kIndexLayer{0, 24, kUnlimited, 8};

class CudaLatentRows : public CudaAttention, public ::testing::WithParamInterface<LatentCase> {};

TEST_P(CudaLatentRows, AreStoredAndAttendedAsOnTheCpuInAnyBatch) {
  const LatentCase& shape = GetParam();
  const auto build = [&](Rig& rig) {
    const BufferId in = rig.input(random_table(shape.tokens, shape.value_dim + shape.rotary_dim, 1));
    rig.add(op::StoreRow{0, {in, 0, shape.value_dim}, {in, shape.value_dim, shape.rotary_dim}});
    op::AttendRows attend{
        0,
        random_row_queries(rig, shape.tokens, shape.heads * shape.value_dim, shape.heads * shape.rotary_dim, 2),
        {},
        0.1F,
        rig.buffer(shape.heads * shape.value_dim)};
    if (shape.chosen != 0) attend.chosen = add_indexer(rig, 1, shape.tokens, shape.index_heads, shape.chosen);
    rig.add(attend);
    const std::array layers{LayerState{0, shape.value_dim, kUnlimited, shape.rotary_dim}, kIndexLayer};
    prepare_poisoned(rig, attend.out, KvLayout::plan(layers, shape.bits, shape.bound), shape.tokens);
  };
  expect_as_on_cpu(build, shape.tokens);
}

INSTANTIATE_TEST_SUITE_P(Shapes, CudaLatentRows,
                         ::testing::Values(LatentCase{"padded", 140, 3, 40, 6, 8},
                                           LatentCase{"full_size", 50, 5, 512, 64},
                                           LatentCase{"widest", 50, 1, 512, 512, 4},
                                           LatentCase{"more_heads_than_a_block_has_queries", 50, 67, 32, 16},
                                           LatentCase{"chosen", 160, 2, 32, 16, 16, {}, 130, 18},
                                           LatentCase{"chosen_among_pinned", 170, 2, 32, 16, 4, {150, 140}, 135, 1},
                                           LatentCase{"few_chosen_among_pinned", 90, 5, 32, 16, 8, {40, 4}, 9, 2}),
                         [](const auto& test) { return test.param.name; });

TEST_F(CudaAttention, AnIndexerChoosesTheCpusRowsWhenItsScoresNeedSeveralLaunches) {
  constexpr int kTokens = 600;
  constexpr int kContext = 1 << 16;
  expect_cpu_bits([](Rig& rig) {
    rig.prepare(add_indexer(rig, 0, kTokens, 1, 590), KvLayout::plan(std::array{kIndexLayer}, 16, {}),
                {kContext / kPageTokens, kTokens, kTokens, kContext});
    rig.run({rig.batch_for(0, 590)});
    return rig.run({rig.batch_for(590, 10)});
  });
}

}  // namespace
}  // namespace quire::testing
