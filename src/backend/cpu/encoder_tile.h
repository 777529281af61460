#pragma once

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
  void attend(const EncoderPiece& piece, const Rows& queries, float scale, const Rows& out);

  void save_features(const Batch& batch) const;
  void take_features(const Batch& batch, const op::TakeFeatures& take, const Rows& out) const;

 private:
  /// The piece's patches, as the tokens of a sequence that has all of `patches_`.
  const Batch& as_batch(const EncoderPiece& piece);

  const Pool& pool_;
  int token_patches_;
  std::vector<Rows> features_;
  Batch batch_;
  Pool patches_;
  Attention attention_;
};

}  // namespace quire::cpu
