#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/error.h"

namespace quire::jinja {

/// What one rendering may use.
struct Limits {
  /// A step is one expression, statement or item, or eight bytes of text that are read or written.
  std::uint64_t max_steps = 500'000'000;
  std::size_t max_memory = std::size_t{1} << 30;  ///< All values that are alive at one time.
  std::size_t max_text = std::size_t{256} << 20;  ///< Any one string, and so the output.
  int max_depth = 1000;                           ///< Statements, expressions and calls in progress.
};

/// Ends the rendering. The evaluator adds the line.
template <typename... Args>
[[noreturn]] void stop(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::bad_request, format, std::forward<Args>(args)...);
}

/// Counts one rendering's work and memory, and stops it at a limit. It must outlive every value charged to it.
class Budget {
 public:
  explicit Budget(const Limits& limits) : limits_(limits) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  void step(std::uint64_t count = 1) {
    steps_ += count;
    if (steps_ > next_check_) check_steps();
  }

  void scan(std::size_t bytes) { step(1 + bytes / 8); }

  void check_text_size(std::size_t bytes) const;

 private:
  friend class MemoryCharge;
  friend class DepthGuard;

  void check_steps();
  [[noreturn]] void too_deep() const;

  Limits limits_;
  std::uint64_t steps_ = 0;
  std::uint64_t next_check_ = 0;
  std::size_t memory_ = 0;
  int depth_ = 0;
};

/// Memory that counts against a budget for as long as this object lives.
class MemoryCharge {
 public:
  explicit MemoryCharge(Budget& budget) : budget_(budget) {}
  MemoryCharge(MemoryCharge&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  ~MemoryCharge() { budget_.memory_ -= bytes_; }

  /// To be called before the memory is taken.
  void add(std::size_t bytes);

  Budget& budget() const { return budget_; }

 private:
  Budget& budget_;
  std::size_t bytes_ = 0;
};

/// One step, and one level of recursion for as long as this object lives.
class DepthGuard {
 public:
  explicit DepthGuard(Budget& budget) : budget_(budget) {
    budget.step();
    if (budget.depth_ == budget.limits_.max_depth) budget.too_deep();
    ++budget.depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --budget_.depth_; }

 private:
  Budget& budget_;
};

}  // namespace quire::jinja
