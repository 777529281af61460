#pragma once

#include <cstddef>
#include <exception>
#include <functional>

namespace quire {

/// Unwinds work that must not go on. It is not an Error, so that code which recovers from bad input lets it pass.
struct Interrupted : std::exception {};

/// While it lives, `check_interrupts` on this thread calls `check`, which may throw Interrupted.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void(std::size_t)> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void check_interrupts(std::size_t bytes_to_allocate);

  std::function<void(std::size_t)> check_;
  const InterruptScope* outer_;
};

/// A point at which work on a request may be cancelled, or refused more memory. Every loop whose length a request
/// decides passes one, at least once a millisecond and once for each 100 KiB that it allocates. It takes a few
/// nanoseconds, and does nothing outside an InterruptScope. A caller that is about to allocate much says how much.
void check_interrupts(std::size_t bytes_to_allocate = 0);

}  // namespace quire
