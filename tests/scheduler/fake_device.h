#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <vector>

#include "scheduler/fake_encoder.h"
#include "spec/step.h"

namespace quire::testing {

inline constexpr std::uint64_t kPoison = 0xDEADDEADDEADDEADU;

inline std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  state = (state ^ value) * 0x9E3779B97F4A7C15U;
  return state ^ state >> 29;
}

inline void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

/// A model whose output is a hash of exactly the state that it read, with the page tables and the pool memory that it
/// keeps that state in. A wrong page, a stale slot or a late write changes every output that depends on it. It throws
/// std::logic_error at a batch that breaks the contract.
class FakeDevice {
 public:
  FakeDevice(KvLayout layout, const PageTableLayout::Limits& limits, Vision vision = {});

  /// Counts the calls of `poison`.
  std::uint64_t frees() const { return frees_; }

  /// For blocks that the pool has freed.
  void poison(std::span<const BlockId> blocks);

  /// Does what comes before a step's rows: the edits, the copies, the piece, whose owner is given, and the saves. The
  /// step may touch no block that has been freed since it was submitted, when `frees()` gave `frees_before`.
  void start(const Batch& batch, std::uint64_t owner, std::uint64_t frees_before);

  /// Sets the output of each of an entry's rows in `outputs`, which has the batch's. `owner` goes into every hash, so
  /// that no two owners' states are alike.
  void run(const Batch& batch, const BatchEntry& entry, std::uint64_t owner, std::span<std::uint64_t> outputs);

  /// What `run` must give for these tokens, worked out with no pages and no steps.
  std::vector<std::uint64_t> expected(std::span<const TokenId> tokens, std::uint64_t owner,
                                      std::span<const TileSpan> tiles = {}, int system_tokens = 0) const;

  std::vector<std::uint64_t> read(std::span<const BlockId> blocks);
  void write(std::span<const BlockId> blocks, std::span<const std::uint64_t> cells);

 private:
  /// A block has a cell for each slot of each layer that shares it, or for each piece of recurrent state.
  struct Block {
    std::array<std::uint64_t, 4 * kPageTokens> cells{};
    std::uint64_t freed_at = 0;
  };

  /// Blocks take memory from their first use, which ends the life of any earlier result.
  Block& block_at(BlockId block);
  std::span<std::uint64_t> cells_for_step(BlockId block);

  std::uint64_t& feature_cell(BlockList page, int slot);
  std::vector<std::uint64_t> expected_inputs(std::span<const TokenId> tokens, std::uint64_t owner,
                                             std::span<const TileSpan> tiles) const;
  void run_attention(const Batch& batch, const BatchEntry& entry, const LayerPlace& layer,
                     std::span<std::uint64_t> states);
  void run_recurrent(const Batch& batch, const BatchEntry& entry, const RecurrentPlace& layer,
                     std::span<std::uint64_t> states);

  KvLayout layout_;
  std::vector<std::size_t> device_blocks_;
  PageTableLayout table_layout_;
  PageTables tables_{table_layout_};
  Vision vision_;
  FakeEncoder encoder_;
  std::vector<Block> blocks_;
  std::uint64_t frees_ = 0;
  std::uint64_t frees_before_step_ = 0;
  std::vector<std::int32_t> edited_words_;
  std::vector<std::uint64_t> scratch_;
};

}  // namespace quire::testing
