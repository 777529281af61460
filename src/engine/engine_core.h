#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/drafter.h"
#include "engine/loading_progress.h"
#include "engine/pin_keeper.h"
#include "engine/request.h"
#include "engine/setup/settings.h"
#include "engine/status.h"
#include "engine/tenants.h"
#include "executor/executor.h"
#include "kv_transfer/connector.h"
#include "scheduler/scheduler.h"

namespace quire {

/// One model's loop: schedule, execute, commit. It has no thread of its own, and one thread uses it at a time, so a
/// simulation can drive it as well as an EngineThread does. Readers and the status hear of changes in the next `step`.
class EngineCore {
 public:
  /// These must outlive it.
  struct Services {
    ThreadPool& threads;
    EngineStatus& status;
    const Clock& clock;
  };

  /// `backend` has the model's weights.
  EngineCore(std::unique_ptr<Backend> backend, LoadedModel model, const Settings& settings, const Services& services);

  /// Before the first request, for KV that leaves or enters the process. Gives the connector that it has made.
  template <typename Connector, typename... Arguments>
  Connector& connect(Arguments&&... arguments) {
    auto made = std::make_unique<Connector>(KvConnector::Parts{backend(), cache_, scheduler_},
                                            std::forward<Arguments>(arguments)...);
    Connector& connector = *made;
    connector_ = std::move(made);
    return connector;
  }

  Backend& backend() const { return executor_.backend(); }
  const KvCache& cache() const { return cache_; }
  const Scheduler& scheduler() const { return scheduler_; }
  Tenants& tenants() { return tenants_; }

  /// It needs an id, a channel, and its count in the status.
  void add(std::unique_ptr<Request> request);

  /// The request's prompt becomes a pin with its id.
  void pin(std::unique_ptr<Request> request, std::shared_ptr<PinOrder> order);
  void unpin(SequenceId id);

  /// For a request whose reader has cancelled it, or has caught up. It may have ended already.
  void notify(SequenceId id);

  void end_all(FinishReason reason);

  /// Forgets a tenant's cached state, and gives the bytes that this frees.
  std::size_t forget(const std::string& tenant);

  TenantView view(const std::string& tenant);

  /// Moves the oldest step on, and waits at most `patience` for the device. Gives false if there is nothing to do
  /// before another call, or before the connector's next news. A lost device ends all requests, now and later.
  bool step(Duration patience);

  /// For when `step` has given false: spends a moment on loading weights. Gives whether there is more to load.
  bool load_more();

 private:
  /// Gives what `work` does, or false once the device has been lost, which ends all requests.
  template <typename Work>
  bool on_device(const Work& work);

  bool run_step(Duration patience);
  void execute(const Plan* plan);
  void sample(const Plan& plan);
  std::optional<StepResult> wait(Duration patience);
  void commit(const Plan& plan, const StepResult& result);

  /// After a commit: sends its tokens on their way, and runs the draft's passes.
  void draft(const Plan& plan);

  /// Ends the requests of a step that has failed, and keeps nothing that it wrote.
  void discard(const Plan& plan, std::string_view failure);

  Duration now() const { return services_.clock.elapsed(); }
  Request& request_of(const Sequence& sequence) const { return *requests_.at(sequence.cached.id); }

  void count_tokens(Request& request);
  void cancel(Request& request);
  void end(Request& request, FinishReason reason);
  void retire(Request& request);
  void sweep_tenants();
  void restore_pins();

  /// The figures go out before the requests' updates, so that a reader who sees an end also sees its effect.
  void publish();

  Services services_;
  Executor executor_;
  KvCache cache_;
  Scheduler scheduler_;
  std::unordered_map<SequenceId, std::unique_ptr<Request>> requests_;
  std::unique_ptr<KvConnector> connector_;
  Drafter drafter_{scheduler_.drafts(), executor_, services_.clock,
                   [this](const Sequence& sequence) -> Request& { return request_of(sequence); }};
  Tenants tenants_;
  PinKeeper pins_{cache_};
  EngineStats stats_;
  LoadingProgress loading_{executor_.backend(), services_.clock};
  std::optional<Duration> failure_logged_at_;

  std::vector<Request*> updated_;  ///< Since the last `publish`.

  // Of the oldest step in flight.
  std::optional<Duration> step_start_;
  bool is_sampled_ = false;
  std::vector<ReplySampler*> samplers_;  ///< [entries]

  /// What the host spends on a step apart from waiting for the device: so far, and on the last one.
  Duration host_time_{};
  Duration last_host_time_{};
};

}  // namespace quire
