#pragma once

#include <algorithm>
#include <cstddef>
#include <exception>

#include "base/interrupts.h"

namespace quire::grammar {

struct Exhausted : std::exception {};

/// Steps of work that a task may still take. Whatever takes time or memory spends them, at about one for each 8 bytes,
/// so they bound both.
class Allowance {
 public:
  /// What is spent here is also spent from `whole`, which only notices at its own next `spend`.
  explicit Allowance(std::size_t steps, Allowance* whole = nullptr) : steps_(steps), whole_(whole) {}

  /// Throws Exhausted, or Interrupted.
  void spend(std::size_t steps = 1) {
    spent_ += steps;
    if (whole_ != nullptr) whole_->spent_ += steps;
    if (spent_ > next_check_) [[unlikely]] {
      if (spent_ > steps_) throw Exhausted();
      check_interrupts();
      next_check_ = std::min(spent_ + kStepsBetweenChecks, steps_);
    }
  }

  std::size_t left() const { return steps_ - std::min(spent_, steps_); }

 private:
  static constexpr std::size_t kStepsBetweenChecks = 1000;

  std::size_t steps_;
  std::size_t spent_ = 0;
  std::size_t next_check_ = 0;
  Allowance* whole_;
};

}  // namespace quire::grammar
