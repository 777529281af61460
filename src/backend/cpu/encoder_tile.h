#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cpu/attention.h"

namespace quire::cpu {

/// The one tile that the encoder works on: attention among its patches, and the ways that its features take.
class EncoderTile {
 public:
  /// `features` has each set, for the largest tile.
  EncoderTile(const Kernels& kernels, ThreadPool& threads, const Pool& pool, const EncoderProgram& program,
              std::vector<Rows> features);

  void store(const EncoderPiece& piece, const Rows& keys, const Rows& values);

  /// Without `windows`, each patch sees the whole tile.
  void attend(const EncoderPiece& piece, const Rows& queries, float scale, std::span<const TokenRange> windows,
              const Rows& out);

  void save_features(const Batch& batch) const;
  void take_features(const Batch& batch, const op::TakeFeatures& take, const Rows& out) const;

 private:
  /// The keys and values of one layer.
  struct Patches {
    Pool pool;
    Attention attention;

    Patches(const Kernels& kernels, ThreadPool& threads, const LayerState& layer, int count);
  };

  /// The piece's patches, as the tokens of a sequence that has all of `patches_`.
  const Batch& as_batch(const EncoderPiece& piece);

  ThreadPool& threads_;
  const Pool& pool_;
  int token_patches_;
  std::vector<Rows> features_;
  Batch batch_;
  std::unique_ptr<Patches> patches_;  ///< Null for an encoder that does not attend.
};

}  // namespace quire::cpu
