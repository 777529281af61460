#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/clock.h"

namespace quire {

/// Counts durations, in buckets that suit both a token and a long queue.
struct Histogram {
  static constexpr std::array kUpperSeconds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,   0.25, 0.5,
                                            1.0,   2.5,    5.0,   10.0, 25.0,  50.0, 100.0, 250.0};

  std::array<std::uint64_t, kUpperSeconds.size() + 1> counts{};  ///< The last has all that are longer.
  double total_seconds = 0;

  /// Adds `parts` equal ones that together took so long.
  void add(Duration duration, int parts = 1) {
    counts[std::ranges::lower_bound(kUpperSeconds, to_seconds(duration) / parts) - kUpperSeconds.begin()] += parts;
    total_seconds += to_seconds(duration);
  }
};

}  // namespace quire
