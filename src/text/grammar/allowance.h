#pragma once

#include <cstddef>
#include <exception>

namespace quire::grammar {

struct Exhausted : std::exception {};

/// Steps of work that a task may still take. Whatever takes time or memory spends them, so they bound both.
class Allowance {
 public:
  /// What is spent here is also spent from `whole`, which only notices at its own next `spend`.
  explicit Allowance(std::size_t steps, Allowance* whole = nullptr) : steps_(steps), whole_(whole) {}

  /// Throws Exhausted.
  void spend(std::size_t steps = 1) {
    spent_ += steps;
    if (whole_ != nullptr) whole_->spent_ += steps;
    if (spent_ > steps_) throw Exhausted();
  }

 private:
  std::size_t steps_;
  std::size_t spent_ = 0;
  Allowance* whole_;
};

}  // namespace quire::grammar
