#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/step.h"

namespace quire::testing {

/// A model whose output is a hash of exactly the state that it read, and the pool memory that it keeps that state in.
/// A wrong page, a stale slot or a late write changes every output that depends on it.
class FakeDevice {
 public:
  FakeDevice(KvLayout layout, std::size_t blocks, std::vector<RecurrentState> recurrent = {});

  void copy_blocks(const Batch& batch);

  /// The output of each of an entry's rows. `owner` goes into every hash, so that no two owners' states are alike.
  std::vector<std::uint64_t> run(const Batch& batch, const BatchEntry& entry, std::uint64_t owner);

  /// What `run` must give for these tokens, worked out with no pages and a dense mask.
  std::vector<std::uint64_t> expected(std::span<const TokenId> tokens, std::uint64_t owner) const;

  void poison(BlockId block);

 private:
  /// A block has a cell for each slot of each layer that shares it, or for each piece of recurrent state.
  static constexpr int kCellsPerBlock = 4 * kPageTokens;

  void run_attention(const Batch& batch, const BatchEntry& entry, const LayerPlace& layer,
                     std::span<std::uint64_t> states);
  void run_recurrent(const Batch& batch, const BatchEntry& entry, int layer, std::span<std::uint64_t> states);

  KvLayout layout_;
  std::vector<RecurrentState> recurrent_;
  std::vector<std::uint64_t> cells_;
};

}  // namespace quire::testing
