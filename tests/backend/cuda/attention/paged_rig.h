#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "backend/rig.h"

namespace quire::testing {

class CudaAttention : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!why_no_cuda().empty()) GTEST_SKIP() << why_no_cuda();
  }
};

/// How a test's one sequence of tokens is cut into steps. Each step has an entry for each slot that it names.
struct Chunk {
  int slot = 0;
  int first = 0;
  int count = 0;
};
using Steps = std::vector<std::vector<Chunk>>;

/// Chunks of these sizes, one after another, in slot 0.
inline Steps in_chunks(std::initializer_list<int> counts) {
  Steps steps;
  int first = 0;
  for (const int count : counts) steps.push_back({{0, std::exchange(first, first + count), count}});
  return steps;
}

inline std::vector<BlockBytes> all_blocks(const Rig& rig) {
  std::vector<BlockBytes> blocks;
  blocks.reserve(rig.capacity.pool_blocks);
  for (int block = 0; block < static_cast<int>(rig.capacity.pool_blocks); ++block) {
    blocks.push_back({BlockId(block), rig.layout.block_bytes});
  }
  return blocks;
}

inline std::string pool_bytes(const Rig& rig) {
  std::string bytes(rig.capacity.pool_blocks * rig.layout.block_bytes, 0);
  EXPECT_TRUE(rig.backend->read_blocks(all_blocks(rig), bytes.data()));
  return bytes;
}

/// For three sequences of so many tokens, in a pool whose every byte reads as NaN.
inline void prepare_poisoned(Rig& rig, BufferId result, const KvLayout& layout, int tokens) {
  const std::size_t blocks = 3 * layout.page_blocks() * divide_up(tokens, kPageTokens);
  rig.prepare(result, layout, {blocks, tokens, tokens, tokens, 0, 3});
  ASSERT_TRUE(rig.backend->write_blocks(all_blocks(rig), std::string(blocks * layout.block_bytes, '\xFF').data()));
}

/// The results of all the steps' rows. `angles` has a rotary table's row for each token, if there is such a table.
inline Table run_steps(Rig& rig, const Steps& steps, const Table& angles = {}) {
  Table all;
  for (const std::vector<Chunk>& chunks : steps) {
    Batch batch;
    for (const auto [slot, first, count] : chunks) rig.editor->add_entry(batch, SequenceSlot(slot), first, count);
    std::vector<Floats> rotations(angles.empty() ? 0 : 1);
    for (Floats& table : rotations) {
      for (const TokenId token : batch.tokens) std::ranges::copy(angles[token], std::back_inserter(table));
    }
    std::ranges::move(rig.run({batch, rotations}), std::back_inserter(all));
  }
  return all;
}

/// What `run_steps` should give, from a result for each token.
inline Table rows_of(const Table& by_token, const Steps& steps) {
  Table all;
  for (const std::vector<Chunk>& chunks : steps) {
    for (const Chunk& chunk : chunks) std::copy_n(&by_token[chunk.first], chunk.count, std::back_inserter(all));
  }
  return all;
}

/// Prompts beside single tokens and drafts, with the last tokens alone, where a long context is cut into pieces.
inline Steps mixed_steps(int tokens) {
  return {{{1, 0, 37}, {2, 0, 1}},
          {{2, 1, 1}, {1, 37, tokens - 48}, {0, 0, 5}},
          {{0, 5, 1}, {1, tokens - 11, 1}, {2, 2, 1}},
          {{1, tokens - 10, 7}},
          {{1, tokens - 3, 1}},
          {{1, tokens - 2, 1}},
          {{1, tokens - 1, 1}}};
}

/// `build` prepares a rig for so many tokens. Both numerics must store the CPU's bytes, and give one result for a token
/// however it is batched. That is the CPU's under `portable`, and differs by the rounding of halves under `native`.
inline void expect_as_on_cpu(const std::function<void(Rig&)>& build, int tokens, const Table& angles = {}) {
  const Steps mixed = mixed_steps(tokens);
  Rig cpu("cpu");
  build(cpu);
  const Table expected = run_steps(cpu, mixed, angles);
  const std::string stored = pool_bytes(cpu);
  for (const std::string device : {"cuda", "cuda_native"}) {
    SCOPED_TRACE(device);
    Rig rig(device);
    build(rig);
    const Table found = run_steps(rig, mixed, angles);
    EXPECT_TRUE(pool_bytes(rig) == stored);
    if (device == "cuda") {
      expect_same_bits(found, expected);
    } else {
      expect_near(found, 4e-3, [&](int row, int column) { return expected[row][column]; });
      expect_same_bits(found, rows_of(run_steps(rig, in_chunks({tokens}), angles), mixed));
    }
  }
}

}  // namespace quire::testing
