#pragma once

#include <cstdint>
#include <vector>

#include "spec/step.h"

namespace quire::testing {

/// An encoder with one workspace, whose features are a hash of exactly the tile and the stages that ran. Each token of
/// a stage reads all of the stage before, so a piece that is missing, early or another tile's changes every feature.
class FakeEncoder {
 public:
  explicit FakeEncoder(int stages) : work_(stages) {}

  /// `owner` goes into every hash, so that no two owners' features are alike.
  void run(const EncoderPiece& piece, std::uint64_t owner);

  std::uint64_t feature(int token) const { return work_.back().at(token); }

  /// A tile's features, from one piece for each stage on a new encoder.
  std::vector<std::uint64_t> expected(const TileSpan& tile, std::uint64_t owner) const;

 private:
  std::vector<std::vector<std::uint64_t>> work_;  ///< [stages][tokens]
};

}  // namespace quire::testing
