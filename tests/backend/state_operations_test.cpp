// Operations on pages, recurrent state and images, on every backend, against their plain forms in double precision.

#include <numeric>

#include "backend/rig.h"

namespace quire::testing {
namespace {

/// Past two segments of one backend, and one of the other.
constexpr int kLength = 270;

std::span<const float> columns_of(const Floats& row, int first, int count) {
  return std::span(row).subspan(first, count);
}

/// The keys that a query sees, each with whether it is pinned.
std::vector<std::pair<int, bool>> plainly_seen(int query, int window, KvBound bound) {
  std::vector<std::pair<int, bool>> seen;
  for (int key = 0; key <= query; ++key) {
    if (query - key >= window || (key >= bound.keep && query - key >= bound.size - bound.keep)) continue;
    seen.emplace_back(key, key < bound.keep && query >= bound.size);
  }
  return seen;
}

/// `weighted` pairs scores with values.
Floats plainly_attended(const std::vector<std::pair<double, std::span<const float>>>& weighted,
                        double sink_weight = 0) {
  double total = sink_weight;
  for (const auto& [score, value] : weighted) total += std::exp(score);
  Floats out(weighted.front().second.size());
  for (const auto& [score, value] : weighted) {
    const double share = std::exp(score) / total;
    for (std::size_t dim = 0; dim < out.size(); ++dim) out[dim] += share * value[dim];
  }
  return out;
}

double tolerance_at(int bits) {
  return bits == 16 ? 1e-3 : bits == 8 ? 0.02 : 0.25;
}

/// Fills the pool with what reads as NaN in every format.
void poison_pool(Rig& rig) {
  const std::string rubbish(rig.layout.block_bytes, '\xFF');
  for (BlockId block; block.value() < static_cast<int>(rig.capacity.pool_blocks); block = block + 1) {
    ASSERT_TRUE(rig.backend->write_blocks(std::array{BlockBytes{block, rubbish.size()}}, rubbish.data()));
  }
}

TEST_P(Operations, AttentionKeepsToWindowsBoundsAndSinksAtEveryWidthAndReadsNoOtherSlot) {
  constexpr int kDim = 40;
  const Table queries = random_table(kLength, 6 * kDim, 1);
  const Table pinned = random_table(kLength, 6 * kDim, 2);
  const Table stored = random_table(kLength, 4 * kDim, 3);
  const Floats sinks = random_floats(6, 4);
  for (const auto& [bits, window, bound] : {std::tuple{16, kUnlimited, KvBound{}},
                                            {8, 45, KvBound{}},
                                            {4, 100, KvBound{70, 4}},
                                            {16, kUnlimited, KvBound{70, 35}}}) {
    SCOPED_TRACE(fmt::format("{} bits, window {}, bound {}", bits, window, bound.size));
    Rig rig(GetParam(), 256 << 10);  // Vulkan then has room for whole tasks, but needs several waves.
    const BufferId both = rig.input(stored);
    const BufferId out = rig.buffer(6 * kDim);
    rig.add(op::StoreKv{0, {both, 0, 2 * kDim}, {both, 2 * kDim, 2 * kDim}});
    rig.add(op::Attend{0, rig.whole(rig.input(queries)), rig.whole(rig.input(pinned)), 0.5F,
                       rig.backend->add_vector(sinks), out});
    rig.prepare(out, KvLayout::plan(std::array{LayerState{2, kDim, window}}, bits, bound));
    poison_pool(rig);

    Table expected(kLength);
    for (int task = 0; task < 6 * kLength; ++task) {
      const auto [row, head] = std::div(task, 6);
      std::vector<std::pair<double, std::span<const float>>> weighted;
      for (const auto& [key, is_pinned] : plainly_seen(row, window, bound)) {
        const auto query = columns_of((is_pinned ? pinned : queries)[row], head * kDim, kDim);
        weighted.emplace_back(0.5 * dot(query, columns_of(stored[key], head / 3 * kDim, kDim)),
                              columns_of(stored[key], (2 + head / 3) * kDim, kDim));
      }
      std::ranges::copy(plainly_attended(weighted, std::exp(sinks[head])), std::back_inserter(expected[row]));
    }
    expect_near(rig.run_exactly(kLength), tolerance_at(bits),
                [&](int row, int column) { return expected[row][column]; });
  }
}

TEST_P(Operations, LatentAttentionReadsTheRowsThatAnIndexerChose) {
  const Table rows = random_table(kLength, 48, 1);
  const Table queries = random_table(kLength, 2 * 40 + 2 * 8 + 2 * 8, 2);
  // The indexer's score for a key is one small whole number, which every width stores in the right order.
  Table index_keys(kLength, Floats(32));
  for (int key = 0; key < kLength; ++key) index_keys[key][0] = static_cast<float>(key * 7 % 5);
  Table index_queries(kLength, Floats(33));
  for (Floats& query : index_queries) query[0] = query[32] = 1;

  for (const auto& [bits, bound, count] :
       {std::tuple{16, KvBound{}, 150}, {8, KvBound{70, 4}, 20}, {4, KvBound{}, kLength}}) {
    SCOPED_TRACE(fmt::format("{} bits, {} chosen", bits, count));
    Rig rig(GetParam());
    const std::array in{rig.input(rows), rig.input(queries), rig.input(index_keys), rig.input(index_queries)};
    const BufferId chosen = rig.buffer(count);
    const BufferId out = rig.buffer(80);
    rig.add(op::StoreRow{0, {in[0], 0, 40}, {in[0], 40, 8}});
    rig.add(op::StoreRow{1, {in[2], 0, 24}, {in[2], 24, 8}});
    rig.add(op::ChooseRows{1, {{in[3], 0, 24}, {in[3], 24, 8}, ColumnSlice{in[3], 24, 8}}, {in[3], 32, 1}, chosen});
    rig.add(op::AttendRows{0, {{in[1], 0, 80}, {in[1], 80, 16}, ColumnSlice{in[1], 96, 16}}, chosen, 0.5F, out});
    rig.prepare(out, KvLayout::plan(std::array{LayerState{0, 40, kUnlimited, 8}, LayerState{0, 24, kUnlimited, 8}},
                                    bits, bound));
    poison_pool(rig);

    Table expected(kLength);
    for (int task = 0; task < 2 * kLength; ++task) {
      const auto [row, head] = std::div(task, 2);
      std::vector<std::pair<int, bool>> seen = plainly_seen(row, kUnlimited, bound);
      std::ranges::stable_sort(seen, std::greater(), [&](const auto& key) { return index_keys[key.first][0]; });
      seen.resize(std::min<std::size_t>(seen.size(), count));
      std::vector<std::pair<double, std::span<const float>>> weighted;
      for (const auto& [key, is_pinned] : seen) {
        const double score =
            dot(columns_of(queries[row], head * 40, 40), rows[key]) +
            dot(columns_of(queries[row], (is_pinned ? 96 : 80) + head * 8, 8), columns_of(rows[key], 40, 8));
        weighted.emplace_back(0.5 * score, columns_of(rows[key], 0, 40));
      }
      std::ranges::copy(plainly_attended(weighted), std::back_inserter(expected[row]));
    }
    expect_near(rig.run_exactly(kLength), tolerance_at(bits),
                [&](int row, int column) { return expected[row][column]; });
  }
}

TEST_P(Operations, AConvolutionCarriesItsInputsFromStepToStep) {
  const Table in = random_table(20, 300, 1);
  const Floats weights = random_floats(std::size_t{4} * 300, 2);
  const Floats biases = random_floats(300, 3);
  Rig rig(GetParam());
  const BufferId out = rig.buffer(300);
  rig.add(op::Convolve{0, rig.whole(rig.input(in)), rig.backend->add_vector(weights), rig.backend->add_vector(biases),
                       Activation::silu, out});
  rig.prepare(out, KvLayout::plan({}, 16, {}, std::array{op::Convolve::state_for(300, 4)}));
  poison_pool(rig);
  expect_near(rig.run_exactly(20), 1e-5, [&](int row, int column) {
    double sum = biases[column];
    for (int back = 0; back <= std::min(row, 3); ++back)
      sum += in[row - back][column] * weights[(3 - back) * 300 + column];
    return sum * sigmoid(sum);
  });
}

TEST_P(Operations, TheDeltaRuleFollowsItsFormulaWithHeadsInRunsAndByTurns) {
  constexpr int kKeyDim = 10;
  constexpr int kValueDim = 20;
  const Table in = random_table(20, 4 * kKeyDim + 4 * kValueDim + 8, 1, 0.5F);
  const Floats rates{-0.1F, -1, -2, -0.5F};
  const Floats biases = random_floats(4, 2);
  for (const bool tiled : {false, true}) {
    Rig rig(GetParam());
    const BufferId x = rig.input(in);
    const BufferId out = rig.buffer(80);
    rig.add(op::DeltaRule{0,
                          kKeyDim,
                          {x, 0, 20},
                          {x, 20, 20},
                          {x, 40, 80},
                          {x, 120, 4},
                          {x, 124, 4},
                          rig.backend->add_vector(rates),
                          rig.backend->add_vector(biases),
                          tiled,
                          out});
    rig.prepare(out, KvLayout::plan({}, 16, {}, std::array{op::DeltaRule::state_for(4, kKeyDim, kValueDim)}));
    poison_pool(rig);
    Table states(80, Floats(kKeyDim));
    expect_near(rig.run_exactly(20), 1e-5, [&](int row, int column) {
      const int head = column / kValueDim;
      const int key_column = (tiled ? head % 2 : head / 2) * kKeyDim;
      const auto key = columns_of(in[row], 20 + key_column, kKeyDim);
      Floats& state = states[column];
      for (float& element : state)
        element *= std::exp(rates[head] * std::log1p(std::exp(in[row][120 + head] + biases[head])));
      const double correction = sigmoid(in[row][124 + head]) * (in[row][40 + column] - dot(key, state));
      for (int dim = 0; dim < kKeyDim; ++dim) state[dim] += key[dim] * correction;
      return dot(columns_of(in[row], key_column, kKeyDim), state);
    });
  }
}

TEST_P(Operations, BlocksAreCopiedAndComeBackAsTheyWent) {
  Rig rig(GetParam());
  rig.prepare(rig.input(random_table(1, 8, 1)), KvLayout::plan(std::array{LayerState{8, 64}}, 16, {}));
  const Floats written = random_floats(rig.layout.block_bytes / sizeof(float) + 25, 1);
  ASSERT_TRUE(
      rig.backend->write_blocks(std::array{BlockBytes{BlockId(7), rig.layout.block_bytes}, BlockBytes{BlockId(2), 100}},
                                reinterpret_cast<const char*>(written.data())));
  Batch batch = rig.batch_for(0, 1);
  batch.copies = {{BlockId(7), BlockId(0)}};
  rig.run({batch});
  Floats read(written.size());
  ASSERT_TRUE(
      rig.backend->read_blocks(std::array{BlockBytes{BlockId(0), rig.layout.block_bytes}, BlockBytes{BlockId(2), 100}},
                               reinterpret_cast<char*>(read.data())));
  EXPECT_EQ(read, written);
}

TEST_P(Operations, AnEncoderAttendsOverATileInPiecesAndItsFeaturesReachRowsAndPages) {
  constexpr int kTileTokens = 40;
  const Table pixels = random_table(4 * kTileTokens, 32, 1);
  const Table places = random_table(9, 32, 2);
  const Table text = random_table(kTileTokens, 128, 3);
  Rig rig(GetParam());
  EncoderProgram encoder{4, 25, {1, 32}, rig.buffer(32, Buffer::Rows::patches)};
  const BufferId hidden = rig.buffer(32, Buffer::Rows::tile_patches);
  const BufferId attended = rig.buffer(32, Buffer::Rows::patches);
  encoder.features = {rig.buffer(128, Buffer::Rows::tile_merged)};
  encoder.stages = {
      {op::Multiply{rig.whole(encoder.pixels), {}, rig.whole(encoder.pixels), rig.whole(hidden)},
       op::AddBlend{rig.matrix(places), hidden}, op::StorePatches{rig.whole(hidden), rig.whole(hidden)}},
      {op::AttendPatches{rig.whole(hidden), 0.2F, attended}, op::MergePatches{attended, encoder.features[0]}}};
  rig.program.encoder = encoder;
  const BufferId out = rig.input(text);
  rig.add(op::TakeFeatures{0, out, true});
  rig.prepare(out);

  Table patches = pixels;
  for (int stage = 0; stage < 2; ++stage) {
    for (const auto& [first, count] : {std::pair{0, 25}, {25, 15}}) {
      Floats flat;
      std::vector<RowBlend> blends;
      for (int patch = 4 * first; stage == 0 && patch < 4 * (first + count); ++patch) {
        std::ranges::copy(pixels[patch], std::back_inserter(flat));
        blends.push_back({{patch % 9, 8, 0, 0}, {0.75F, 0.25F}});
        for (int dim = 0; dim < 32; ++dim) {
          patches[patch][dim] =
              pixels[patch][dim] * pixels[patch][dim] + 0.75F * places[patch % 9][dim] + 0.25F * places[8][dim];
        }
      }
      const Batch batch{.piece = {{{{TokenIndex(0), TokenIndex(kTileTokens)}}, stage, first, count}}};
      rig.run({.batch = batch, .pixels = flat.data(), .blends = blends});
    }
  }

  // The first 32 tokens' features go through a page, which here takes 8 blocks.
  Batch batch = rig.batch_for(0, kTileTokens);
  const BlockList page = rig.editor->add_list(batch, 8);
  batch.saves = {{0, kPageTokens, page}};
  batch.features = {{0, kPageTokens, 0, page}, {kPageTokens, kTileTokens - kPageTokens, kPageTokens}};
  Table expected(kTileTokens);
  for (int patch = 0; patch < std::ssize(patches); ++patch) {
    std::vector<std::pair<double, std::span<const float>>> weighted;
    for (const Floats& other : patches) weighted.emplace_back(0.2 * dot(patches[patch], other), other);
    std::ranges::copy(plainly_attended(weighted), std::back_inserter(expected[patch / 4]));
  }
  expect_near(rig.run({batch}), 2e-3, [&](int row, int column) { return text[row][column] + expected[row][column]; });
}

}  // namespace
}  // namespace quire::testing
