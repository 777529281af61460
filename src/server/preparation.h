#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "chat/runtime/memory_account.h"
#include "chat/runtime/worker_pool.h"
#include "server/http/transport.h"
#include "server/routes.h"

namespace quire {

/// What came of a route's work: a failure, a response, or a generation with its writer and a stream's first events.
struct Outcome {
  std::unique_ptr<MemoryAccount> memory;  ///< Has the charge for the rest. None after a failure.
  std::optional<Failure> failure;
  std::optional<http::Response> response;
  std::unique_ptr<Generation> generation;
  std::unique_ptr<ReplyWriter> writer;
  std::string opening;
};

/// Takes a request from its body to the engine. Each stage of its route runs on a worker, in its tenant's turn, and is
/// charged for what it builds. To abandon it, request its stop and drop it.
class Preparation final : public WorkerPool::Task, public std::enable_shared_from_this<Preparation> {
 public:
  /// `wake` is called when the outcome is ready, and then by its generation.
  Preparation(Service& service, const Route& route, Call call, std::unique_ptr<MemoryAccount> memory,
              std::stop_token stop, http::Wake wake);

  /// A route that needs no worker is ready when this returns.
  void start();

  bool is_ready() const { return ready_; }
  Outcome take_outcome() { return std::move(outcome_); }

 private:
  void run() override;

  /// Both give false if there is no further stage.
  bool run_stage();
  bool accept(Answer answer);

  void drop_body();
  void schedule();
  void generate(ReplyPlan plan);

  /// Calls `step`, and ends the preparation unless that gives true.
  void attempt(const auto& step);
  void name_prompt_field(Failure& failure) const;

  Service& service_;
  const Route& route_;
  Outcome outcome_;
  Call call_;
  const std::string queue_;
  const std::stop_token stop_;
  const http::Wake wake_;
  Deferred stage_;
  std::atomic<bool> ready_ = false;
};

}  // namespace quire
