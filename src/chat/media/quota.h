#pragma once

#include <cstddef>
#include <memory>
#include <stop_token>

namespace quire::media {

/// An amount that threads wait for shares of, first come first served. Any thread may use it. A thread that waits while
/// it holds a share of the same quota can deadlock.
class Quota {
  struct State;

 public:
  /// Given back when it is destroyed, which may be after its quota.
  class Share {
   public:
    Share(Share&&) noexcept = default;
    Share& operator=(Share&&) = delete;
    ~Share();

    /// Gives back what it has beyond `amount`.
    void shrink(std::size_t amount);

   private:
    friend class Quota;

    Share(std::shared_ptr<State> state, std::size_t amount);

    std::shared_ptr<State> state_;
    std::size_t amount_;
  };

  explicit Quota(std::size_t total);

  /// Waits for `amount`, which is at most the total. Throws Error(unavailable) once stopped.
  Share take(std::size_t amount, const std::stop_token& stop);

  std::size_t used() const;
  std::size_t waiting() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace quire::media
