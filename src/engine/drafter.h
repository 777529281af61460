#pragma once

#include <functional>
#include <vector>

#include "engine/request.h"
#include "executor/executor.h"
#include "scheduler/draft_scheduler.h"

namespace quire {

/// Runs a draft model or an MTP layer between two steps, and hands what it draws to the requests' proposers.
class Drafter {
 public:
  using RequestOf = std::function<Request&(const Sequence&)>;

  Drafter(DraftScheduler& scheduler, Executor& executor, const Clock& clock, RequestOf request_of)
      : scheduler_(scheduler), executor_(executor), clock_(clock), request_of_(std::move(request_of)) {}

  /// After `step` has been committed, with none in flight. Throws as the executor does.
  void run_round(const Plan& step);

 private:
  /// Gives false if the pass has failed, which only its drafts pay for.
  bool run(const DraftScheduler::Pass& pass);

  DraftScheduler& scheduler_;
  Executor& executor_;
  const Clock& clock_;
  RequestOf request_of_;
  SampleBatch samples_;
  std::vector<DraftScheduler::Drawn> drawn_;
};

}  // namespace quire
