#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "base/thread_pool.h"
#include "engine/setup/placement.h"

namespace quire {

/// How fast one sequence could decode, if it did nothing but read each token's weights from where they lie.
struct DecodeSpeed {
  struct Read {
    std::string place;  ///< A GPU's name, "memory" or "disk".
    std::size_t bytes = 0;
    std::optional<double> bytes_per_second;  ///< Of the disk, only if a file is at hand.
  };

  std::vector<Read> reads;

  std::optional<double> tokens_per_second() const;

  /// Takes some tens of milliseconds for each place, and less for a small model. No weights may be loaded yet, since
  /// it uses their memory.
  static DecodeSpeed measure(const Placement& placement, const MappedFiles& files, ThreadPool& threads);
};

}  // namespace quire
