#pragma once

#include <chrono>

#include "base/clock.h"

namespace quire::testing {

/// Stands at 2025-03-04 05:06:07.000089 UTC.
class FixedClock final : public Clock {
 public:
  Duration elapsed() const override { return {}; }

  std::chrono::system_clock::time_point calendar() const override {
    return std::chrono::system_clock::from_time_t(1'741'064'767) + std::chrono::microseconds(89);
  }
};

}  // namespace quire::testing
