#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "engine/engine_core.h"
#include "engine/setup/model_identity.h"
#include "kv_transfer/tier_connector.h"

namespace quire {

/// Runs an EngineCore: its steps, or else the loading of its weights, or else it sleeps. Other threads reach it through
/// a command queue, which it reads between those and while a device works. Every member may be called from any other
/// thread.
class EngineThread {
 public:
  /// `backend` has the model's weights. `identity` is for the tiers beyond the process, if the options name any.
  EngineThread(std::unique_ptr<Backend> backend, LoadedModel model, const Settings& settings,
               const EngineOptions& options, ThreadPool& threads, std::unique_ptr<ModelIdentity> identity = nullptr);

  /// Ends every open request as cancelled, and flushes the tiers' writes.
  ~EngineThread();

  /// Has the destructor give up the writes that would wait long for the weights' digest.
  void limit_shutdown() { is_shutdown_limited_ = true; }

  /// Takes all the requests or none. Throws Error(queue_full or unavailable).
  std::vector<Stream> submit(std::vector<std::unique_ptr<Request>> requests, const std::function<void()>& on_update);

  /// Throws as that does.
  std::unique_ptr<Pin> pin(std::shared_ptr<PinOrder> order, const std::function<void()>& on_update);

  void enroll(const std::string& tenant) { core_.tenants().enroll(tenant); }

  /// Where the tiers do not say whose a record is, it spares those that enrolled tenants have of these weights,
  /// if their digest is known.
  ClearedCache forget(const std::string& tenant);

  /// Null if no KV leaves or enters the pool.
  TierConnector* connector() const { return connector_; }

  EngineStats stats() const;
  TenantView view(const std::string& tenant);
  std::optional<std::string_view> fault();

 private:
  class CommandQueue;

  /// Counts the requests as open, and gives them their ids and channels.
  std::vector<Stream> admit(std::span<const std::unique_ptr<Request>> requests, const std::function<void()>& on_update);

  void run();
  void shut_down();
  void await_digest();

  /// Nothing for no limit.
  std::optional<Duration> longest_sleep() const;

  EngineStatus status_;
  const std::shared_ptr<CommandQueue> commands_;
  EngineCore core_;
  TierConnector* connector_ = nullptr;
  const std::unique_ptr<ModelIdentity> identity_;  ///< It calls the connector.
  std::atomic<bool> is_shutdown_limited_ = false;
  std::atomic<SequenceId> last_id_ = 0;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace quire
