#pragma once

#include <cstdint>
#include <string>

namespace quire::testing {

struct SimulationReport {
  std::string failure;  ///< Empty if all was well.
  std::uint64_t requests = 0;
  std::uint64_t reused_tokens = 0;
  std::uint64_t reused_at_checkpoints = 0;  ///< Those of them in models with recurrent layers.
  std::uint64_t accepted_drafts = 0;
  std::uint64_t rejected_drafts = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t evicted_blocks = 0;
  std::uint64_t cancels_in_flight = 0;
  std::uint64_t encoded_tiles = 0;
  std::uint64_t runs_from_pages = 0;  ///< Of features.
  std::uint64_t runs_from_workspace = 0;
  std::uint64_t whole_restores = 0;
  std::uint64_t failed_restores = 0;
  std::uint64_t abandoned_restores = 0;
  std::uint64_t handovers = 0;
};

/// Runs the real scheduler and cache on a fake device that finishes steps late and out of order. The seed chooses the
/// model, the pool, the limits, the requests, their images, and every draft token, cancel, stall, fault, transfer and
/// delay.
SimulationReport simulate(unsigned seed, int requests);

}  // namespace quire::testing
