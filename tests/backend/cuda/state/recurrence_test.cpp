// Recurrent layers give the CPU's outputs, and leave the CPU's states, bit for bit.

#include "backend/rig.h"
#include "support/support.h"

namespace quire::testing {
namespace {

constexpr int kRecurrentRows = 48;

/// The outputs of three steps, and then each state that they left. The layer is the second of two that share blocks,
/// which are full of NaN at first.
Table outputs_and_states(Rig& rig, BufferId out, RecurrentState state) {
  constexpr int kStates = 5;
  const KvLayout layout = KvLayout::plan(std::array{LayerState{2, 32}}, 16, {}, std::array{state, state});
  const int blocks = kStates * layout.state_blocks;
  rig.prepare(out, layout, {static_cast<std::size_t>(blocks), kRecurrentRows, kRecurrentRows, kRecurrentRows, 0, 3});
  std::vector<BlockBytes> all;
  all.reserve(blocks);
  for (int block = 0; block < blocks; ++block) all.push_back({BlockId(block), layout.block_bytes});
  Floats pool(blocks * layout.block_bytes / sizeof(float), NAN);
  EXPECT_TRUE(rig.backend->write_blocks(all, reinterpret_cast<const char*>(pool.data())));

  Batch batch;
  std::array<BlockList, kStates> lists;
  for (BlockList& list : lists) list = rig.editor->add_list(batch, layout.state_blocks);
  const auto [a, b, c, d, e] = lists;
  Table results;
  const auto run_step = [&](const std::vector<std::vector<StateRun>>& entries) {
    for (const std::vector<StateRun>& runs : entries) {
      const int first_row = batch.rows();
      const int first_run = static_cast<int>(batch.runs.size());
      for (const StateRun& run : runs) {
        batch.runs.push_back({batch.rows(), run.rows, run.from, run.to});
        for (int row = 0; row < run.rows; ++row)
          batch.tokens.push_back((batch.rows() + results.size()) % kRecurrentRows);
      }
      const SequenceSlot slot(static_cast<int>(batch.entries.size()));
      batch.entries.push_back({{TokenIndex(0), TokenIndex(batch.rows() - first_row)},
                               first_row,
                               slot,
                               first_run,
                               static_cast<int>(runs.size())});
    }
    std::ranges::move(rig.run({batch}), std::back_inserter(results));
    batch.clear();
  };
  // Prompts, of which one leaves a checkpoint; then drafts that each leave a state; then plain decoding.
  run_step({{{.rows = 2, .to = a}}, {{.rows = 21, .to = b}, {.rows = 9, .from = b, .to = c}}, {{.rows = 4, .to = d}}});
  run_step({{{.rows = 1, .from = a, .to = a}, {.rows = 1, .from = a, .to = e}, {.rows = 2, .from = e, .to = e}},
            {{.rows = 17, .from = c, .to = c}}});
  run_step({{{.rows = 1, .from = e, .to = e}}, {{.rows = 1, .from = b, .to = d}}});

  EXPECT_TRUE(rig.backend->read_blocks(all, reinterpret_cast<char*>(pool.data())));
  for (const Floats& row : results) EXPECT_TRUE(std::ranges::all_of(row, [](float x) { return std::isfinite(x); }));
  results.push_back(pool);
  return results;
}

TEST(CudaRecurrence, AConvolutionReadsAndLeavesItsStatesAsTheRunsSay) {
  for (const auto& [width, taps] : {std::pair{5, 2}, {300, 4}, {512, 3}, {70, op::Convolve::kMostTaps}}) {
    SCOPED_TRACE(width);
    expect_cpu_bits([columns = width, count = taps](Rig& rig) {
      const BufferId out = rig.buffer(columns);
      rig.add(op::Convolve{1,
                           {rig.input(random_table(kRecurrentRows, columns + 3, 1, 4)), 3, columns},
                           rig.backend->add_vector(random_floats(static_cast<std::size_t>(count) * columns, 2)),
                           rig.backend->add_vector(random_floats(columns, 3)),
                           count == 3 ? Activation::none : Activation::silu,
                           out});
      return outputs_and_states(rig, out, op::Convolve::state_for(columns, count));
    });
  }
}

/// Four value heads, on two key heads.
op::DeltaRule delta_rule_of(Rig& rig, int key_dim, int value_dim, bool tiled) {
  const BufferId vectors = rig.input(random_table(kRecurrentRows, 1 + 4 * key_dim + 4 * value_dim, 1, 0.1F));
  const BufferId gates = rig.input(random_table(kRecurrentRows, 8, 2, 12));
  return {1,
          key_dim,
          {vectors, 1, 2 * key_dim},
          {vectors, 1 + 2 * key_dim, 2 * key_dim},
          {vectors, 1 + 4 * key_dim, 4 * value_dim},
          {gates, 0, 4},
          {gates, 4, 4},
          rig.backend->add_vector({-0.01F, -0.2F, -1, -16}),
          rig.backend->add_vector(random_floats(4, 3)),
          tiled,
          rig.buffer(4 * value_dim)};
}

TEST(CudaRecurrence, TheDeltaRuleReadsAndLeavesItsStatesAsTheRunsSay) {
  for (const auto& [key_dim, value_dim] : {std::pair{10, 20}, {32, 16}, {34, 7}, {128, 128}, {256, 33}}) {
    SCOPED_TRACE(key_dim);
    expect_cpu_bits([keys = key_dim, values = value_dim](Rig& rig) {
      const op::DeltaRule rule = delta_rule_of(rig, keys, values, values % 2 == 1);
      rig.add(rule);
      return outputs_and_states(rig, rule.out, op::DeltaRule::state_for(4, keys, values));
    });
  }
}

TEST(CudaRecurrence, KeysThatRegistersCannotHoldAreRefused) {
  Rig rig("cuda");
  const op::DeltaRule rule = delta_rule_of(rig, 258, 16, false);
  rig.add(rule);
  const RecurrentState state = op::DeltaRule::state_for(4, 258, 16);
  EXPECT_EQ(error_of([&] { rig.prepare(rule.out, KvLayout::plan({}, 16, {}, std::array{state, state})); }),
            "a recurrent layer's keys have 258 dimensions, but on CUDA the limit is 256; use --device cpu");
}

/// Four heads in two groups. Some time steps meet each limit, and the last head forgets all.
op::SelectiveScan scan_of(Rig& rig, int key_dim, int value_dim) {
  const BufferId vectors = rig.input(random_table(kRecurrentRows, 1 + 4 * key_dim + 4 * value_dim, 1));
  return {.state = 1,
          .key_dim = key_dim,
          .queries = {vectors, 1, 2 * key_dim},
          .keys = {vectors, 1 + 2 * key_dim, 2 * key_dim},
          .values = {vectors, 1 + 4 * key_dim, 4 * value_dim},
          .times = {rig.input(random_table(kRecurrentRows, 5, 2, 8)), 1, 4},
          .rates = rig.backend->add_vector({-0.01F, -0.2F, -1, -20}),
          .time_bias = rig.backend->add_vector(random_floats(4, 3)),
          .skips = rig.backend->add_vector(random_floats(4, 4)),
          .least_step = 0.002F,
          .most_step = 6,
          .out = rig.buffer(4 * value_dim)};
}

TEST(CudaRecurrence, TheSelectiveScanReadsAndLeavesItsStatesAsTheRunsSay) {
  for (const auto& [key_dim, value_dim] : {std::pair{1, 20}, {16, 16}, {71, 7}, {128, 64}, {130, 9}, {256, 33}}) {
    SCOPED_TRACE(key_dim);
    expect_cpu_bits([keys = key_dim, values = value_dim](Rig& rig) {
      const op::SelectiveScan scan = scan_of(rig, keys, values);
      rig.add(scan);
      return outputs_and_states(rig, scan.out, op::SelectiveScan::state_for(4, keys, values));
    });
  }
}

TEST(CudaRecurrence, AScansStateThatRegistersCannotHoldIsRefused) {
  Rig rig("cuda");
  const op::SelectiveScan scan = scan_of(rig, 257, 16);
  rig.add(scan);
  const RecurrentState state = op::SelectiveScan::state_for(4, 257, 16);
  EXPECT_EQ(error_of([&] { rig.prepare(scan.out, KvLayout::plan({}, 16, {}, std::array{state, state})); }),
            "a Mamba layer's state size is 257, but on CUDA the limit is 256; use --device cpu");
}

}  // namespace
}  // namespace quire::testing
