#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/thread_pool.h"
#include "engine/inbox.h"
#include "engine/setup/settings.h"
#include "engine/tenants.h"
#include "executor/executor.h"
#include "kv_transfer/tier_connector.h"
#include "scheduler/scheduler.h"

namespace quire {

/// The engine's thread: plan a step, run it, commit its result. It sleeps when there is nothing to plan.
/// While a device works on a step, it goes on taking requests, cancels and transfers. The public
/// members may be called from any other thread.
class Loop {
 public:
  Loop(Executor executor, ThreadPool& threads, const Settings& settings, const EngineOptions& options);

  /// Ends every open request as cancelled, and flushes the tiers' writes.
  ~Loop();

  /// Takes all the requests or none. Throws Error(queue_full or unavailable).
  std::vector<Stream> submit(std::vector<Mail::Arrival> arrivals, const std::function<void()>& on_update);

  void enroll(const std::string& tenant) { tenants_.enroll(tenant); }

  /// Where the tiers do not say whose a record is, it spares those that enrolled tenants have of the `models`.
  ClearedCache forget(const std::string& tenant, std::span<const Digest> models);

  /// Null if no state leaves or enters the process.
  TierConnector* connector() const { return connector_.get(); }

  EngineStats stats() const;
  TenantView view(const std::string& tenant);

  /// How long the current step has been running, or 0.
  Duration step_age() const;
  bool has_lost_device() const { return has_lost_device_; }

 private:
  void run();
  void read(Mail mail);
  void sweep_tenants();
  void step(Plan& plan);

  /// Gives nothing if the device has been lost.
  std::optional<StepTiming> run_on_device(const Batch& batch);
  void end_all(FinishReason reason);

  void poll_connector();

  /// Nothing for no limit.
  std::optional<Duration> longest_sleep() const;
  void flush_writes();

  /// Gives each request of a step its logits, on all threads.
  void sample(const Plan& plan);
  void account(const Plan& plan);
  void account(Request& request);
  TenantView look_at(TenantId tenant);
  void end(Request& request, FinishReason reason);
  void remove(Request& request);

  /// Publishes the figures and then the requests' updates, so that a reader who sees an end also sees its effect.
  void publish();

  Executor executor_;
  KvCache cache_;
  Scheduler scheduler_;
  ThreadPool& threads_;
  std::vector<Sampler> samplers_;  ///< [threads]
  std::unordered_map<std::uint64_t, std::unique_ptr<Request>> requests_;
  std::vector<Request*> updated_;
  EngineStats counts_;
  Tenants tenants_;
  std::optional<Duration> step_start_;
  bool is_stopping_ = false;
  std::atomic<bool> has_lost_device_ = false;

  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  const int most_open_requests_;
  std::unique_ptr<TierConnector> connector_;

  mutable std::mutex mutex_;  ///< For the members below.
  EngineStats published_;
  std::optional<Duration> published_step_start_;
  std::uint64_t last_id_ = 0;
  int open_requests_ = 0;
  std::int64_t open_prompt_tokens_ = 0;

  std::thread thread_;
};

}  // namespace quire
