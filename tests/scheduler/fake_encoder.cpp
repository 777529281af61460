#include "scheduler/fake_encoder.h"

#include <numeric>

#include "scheduler/fake_device.h"

namespace quire::testing {

void FakeEncoder::run(const EncoderPiece& piece, std::uint64_t owner) {
  if (piece.stage == 0 && piece.first == 0) {
    for (std::vector<std::uint64_t>& stage : work_) stage.assign(piece.tile.cells(), kPoison);
  }
  std::uint64_t input = std::accumulate(piece.tile.digest.begin(), piece.tile.digest.end(), owner, mix);
  if (piece.stage > 0)
    input = std::accumulate(work_[piece.stage - 1].begin(), work_[piece.stage - 1].end(), input, mix);
  for (int token = piece.first; token < piece.first + piece.count; ++token) {
    work_.at(piece.stage).at(token) = mix(input, token + 1);
  }
}

std::vector<std::uint64_t> FakeEncoder::expected(const TileSpan& tile, std::uint64_t owner) const {
  FakeEncoder fresh(static_cast<int>(work_.size()));
  for (int stage = 0; stage < std::ssize(work_); ++stage) fresh.run({tile, stage, 0, tile.cells()}, owner);
  return fresh.work_.back();
}

}  // namespace quire::testing
