#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <vector>

#include "chat/generation.h"
#include "chat/runtime/worker_pool.h"

namespace quire {

/// Holds deltas back while a worker checks the values that they end, which can take too long for the I/O thread.
class ReplyCheck final : public WorkerPool::Task {
 public:
  /// `wake` is called once it is ready.
  ReplyCheck(std::vector<Delta> deltas, std::function<void()> wake);

  bool is_ready() const { return ready_; }

  /// Throws Error(bad_request) if a value breaks its schema.
  std::vector<Delta> take_deltas();

  /// Ends the work soon. Nothing may be taken afterwards.
  void abandon() { abandoned_ = true; }

 private:
  void run() override;

  std::vector<Delta> deltas_;
  std::function<void()> wake_;
  std::exception_ptr thrown_;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> ready_ = false;
};

}  // namespace quire
