#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <stop_token>
#include <utility>

#include "base/error.h"
#include "base/interrupts.h"
#include "base/log.h"
#include "chat/runtime/worker_pool.h"

namespace quire {

/// The request that a task works for.
struct TaskOwner {
  std::string id;  ///< For the log.
  std::string queue;
  std::function<void()> wake;  ///< Is called, on the worker, when the task has ended.
};

/// Lends a State to a worker, for a thread that must not wait. Destroying the task ends its work: by the stop token,
/// and at the next `check_interrupts`.
template <typename State>
class AsyncTask {
 public:
  using Work = std::function<void(State&, const std::stop_token&)>;

  /// Throws as WorkerPool::submit does.
  AsyncTask(WorkerPool& pool, TaskOwner owner, State state, Work work) {
    shared_->owner = std::move(owner);
    shared_->state.emplace(std::move(state));
    shared_->work = std::move(work);
    pool.submit(shared_->owner.queue, shared_);
  }
  AsyncTask(const AsyncTask&) = delete;
  AsyncTask& operator=(const AsyncTask&) = delete;
  ~AsyncTask() { shared_->stop.request_stop(); }

  /// Gives the state back, once, when the work has ended. If that failed, the worker has freed the state, and this
  /// throws the Error.
  std::optional<State> poll() {
    if (!shared_->has_ended) return std::nullopt;
    if (const std::optional<Error>& error = shared_->error) throw Error(error->kind(), error->what(), error->field());
    return std::move(shared_->state);
  }

 private:
  struct Shared final : WorkerPool::Task {
    void run() override {
      try {
        const InterruptScope scope([this](std::size_t /*bytes_to_allocate*/) {
          if (stop.stop_requested()) throw Interrupted();
        });
        work(*state, stop.get_token());
      } catch (const Error& thrown) {
        error = thrown;
      } catch (const std::exception& thrown) {
        if (!stop.stop_requested()) log::error("{} failed: {}", owner.id, thrown.what());
        error.emplace(ErrorKind::io, "the server could not handle the request; its log says why");
      }
      if (error) state.reset();
      has_ended = true;
      owner.wake();
    }

    TaskOwner owner;
    std::optional<State> state;
    Work work;
    std::stop_source stop;
    std::optional<Error> error;
    std::atomic<bool> has_ended = false;
  };

  const std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

}  // namespace quire
