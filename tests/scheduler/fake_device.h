#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "scheduler/fake_encoder.h"
#include "spec/step.h"

namespace quire::testing {

inline constexpr std::uint64_t kPoison = 0xDEADDEADDEADDEADU;

inline std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  state = (state ^ value) * 0x9E3779B97F4A7C15U;
  return state ^ state >> 29;
}

/// A model whose output is a hash of exactly the state that it read, and the pool memory that it keeps that state in.
/// A wrong page, a stale slot or a late write changes every output that depends on it.
class FakeDevice {
 public:
  FakeDevice(KvLayout layout, std::size_t blocks, std::vector<RecurrentState> recurrent = {}, Vision vision = {});

  /// Does what comes before the rows: the copies, the piece, whose owner is given, and the saves.
  void start(const Batch& batch, std::uint64_t owner);

  /// The output of each of an entry's rows. `owner` goes into every hash, so that no two owners' states are alike.
  std::vector<std::uint64_t> run(const Batch& batch, const BatchEntry& entry, std::uint64_t owner);

  /// What `run` must give for these tokens, worked out with no pages and a dense mask.
  std::vector<std::uint64_t> expected(std::span<const TokenId> tokens, std::uint64_t owner,
                                      std::span<const TileSpan> tiles = {}) const;

  void poison(BlockId block);

  std::vector<std::uint64_t> read(std::span<const BlockId> blocks) const;
  void write(std::span<const BlockId> blocks, std::span<const std::uint64_t> cells);

 private:
  /// A block has a cell for each slot of each layer that shares it, or for each piece of recurrent state.
  static constexpr int kCellsPerBlock = 4 * kPageTokens;

  std::uint64_t& feature_cell(const Batch& batch, std::size_t page, int slot);
  std::vector<std::uint64_t> expected_inputs(std::span<const TokenId> tokens, std::uint64_t owner,
                                             std::span<const TileSpan> tiles) const;
  void run_attention(const Batch& batch, const BatchEntry& entry, const LayerPlace& layer,
                     std::span<std::uint64_t> states);
  void run_recurrent(const Batch& batch, const BatchEntry& entry, int layer, std::span<std::uint64_t> states);

  KvLayout layout_;
  std::vector<RecurrentState> recurrent_;
  Vision vision_;
  FakeEncoder encoder_;
  std::vector<std::uint64_t> cells_;
};

}  // namespace quire::testing
