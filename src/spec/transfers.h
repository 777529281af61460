#pragma once

#include <cstdint>
#include <string>

// What the layers above the engine say and hear about KV that enters or leaves the process.

namespace quire {

/// How clients reach a worker.
struct WorkerAddress {
  std::string host;
  int port = 0;
};

/// Counts since start-up.
struct TierStats {
  std::string name;  ///< host, disk, store or peer.
  std::uint64_t read_bytes = 0;
  std::uint64_t written_bytes = 0;
  std::uint64_t failures = 0;
  std::uint64_t skipped_restores = 0;  ///< Because computing was quicker.
};

}  // namespace quire
