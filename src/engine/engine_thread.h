#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "engine/engine_core.h"
#include "kv_transfer/tier_connector.h"

namespace quire {

/// Runs an EngineCore: its steps, or else the loading of its weights, or else it sleeps. Other threads reach it through
/// a command queue, which it reads between those and while a device works. Every member may be called from any other
/// thread.
class EngineThread {
 public:
  /// `backend` has the model's weights.
  EngineThread(std::unique_ptr<Backend> backend, LoadedModel model, const Settings& settings,
               const EngineOptions& options, ThreadPool& threads);

  /// Ends every open request as cancelled, and flushes the tiers' writes.
  ~EngineThread();

  /// Takes all the requests or none. Throws Error(queue_full or unavailable).
  std::vector<Stream> submit(std::vector<std::unique_ptr<Request>> requests, const std::function<void()>& on_update);

  void enroll(const std::string& tenant) { core_.tenants().enroll(tenant); }

  /// Where the tiers do not say whose a record is, it spares those that enrolled tenants have of the `models`.
  ClearedCache forget(const std::string& tenant, std::span<const Digest> models);

  /// Null if no KV leaves or enters the process.
  TierConnector* connector() const { return connector_; }

  EngineStats stats() const;
  TenantView view(const std::string& tenant);
  std::optional<std::string_view> fault();

 private:
  class CommandQueue;

  void run();
  void shut_down();

  /// Nothing for no limit.
  std::optional<Duration> longest_sleep() const;

  EngineStatus status_;
  const std::shared_ptr<CommandQueue> commands_;
  EngineCore core_;
  TierConnector* connector_ = nullptr;
  std::atomic<SequenceId> last_id_ = 0;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace quire
