#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>

#include "base/heap.h"

namespace quire {

/// The memory that all open requests may hold together. Any thread may use it.
class MemoryBudget {
 public:
  /// Beside the budget, for what workers build and drop again. With it, a request can be as large as the budget.
  static constexpr std::size_t kScratchBytes = std::size_t{32} << 20;

  explicit MemoryBudget(std::size_t bytes) : state_(std::make_shared<State>(bytes)) {}

  std::size_t used_bytes() const { return state_->total - state_->free; }

 private:
  friend class MemoryAccount;

  struct State {
    explicit State(std::size_t bytes) : total(bytes), free(bytes) {}

    const std::size_t total;
    std::atomic<std::size_t> free;
    std::atomic<std::size_t> free_scratch = kScratchBytes;
    HeapTrimmer trimmer;
  };

  std::shared_ptr<State> state_;  ///< An account that the engine holds may outlive the budget.
};

/// One request's share of the budget, from its first byte until the account is destroyed. One thread at a time may use
/// it. Its members throw Error(queue_full) if the budget cannot cover the request.
class MemoryAccount {
 public:
  explicit MemoryAccount(MemoryBudget& budget) : budget_(budget.state_) {}
  MemoryAccount(const MemoryAccount&) = delete;
  MemoryAccount& operator=(const MemoryAccount&) = delete;
  ~MemoryAccount();

  /// Charges buffers whose size the caller knows, in place of the last ones: the body, and later the reply.
  void set_buffers(std::size_t bytes);

  /// Runs `work`, and charges whatever it allocates, as measured at each `check_interrupts` and at its end. So nothing
  /// that is built from a request needs an estimate, and nothing can be forgotten. Once `stop` is requested, the next
  /// of those checks ends the work with an Error(unavailable).
  void measure(const std::stop_token& stop, const std::function<void()>& work);

 private:
  /// Both give false, and leave the account to be destroyed, if there is no room.
  bool hold(std::size_t bytes);
  bool hold_while_working(std::size_t bytes);

  [[noreturn]] void refuse(std::size_t bytes) const;

  std::shared_ptr<MemoryBudget::State> budget_;
  std::size_t buffers_ = 0;
  std::size_t built_ = 0;    ///< What work has allocated and not freed.
  std::size_t charged_ = 0;  ///< Taken from the budget.
  std::size_t scratch_ = 0;  ///< Taken from the scratch memory.
};

}  // namespace quire
