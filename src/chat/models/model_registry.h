#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "chat/chat_model.h"
#include "chat/models/model_card.h"

namespace quire {

class ModelLease;

/// A model that a process offers.
struct OfferedModel {
  std::vector<std::string> names;     ///< Replies use the first.
  std::vector<std::string> adapters;  ///< Those that have names.
  ModelCard card;                     ///< Until it has been loaded.

  /// Is given the function for `Sharing::unload_one`, and throws as ChatModel's constructor does.
  std::function<std::unique_ptr<ChatModel>(std::function<bool()> unload_one)> load;
};

/// What a request asks for.
struct ModelChoice {
  std::string name;            ///< Of a model or an adapter.
  Task task = Task::generate;  ///< Without a name, the first model that is for this answers; or else the first.
};

struct ModelStatus {
  std::string name;
  std::vector<std::string> adapters;
  ModelCard card;
  bool is_loaded = false;
  std::uint64_t loads = 0;
  std::uint64_t failed_loads = 0;
};

/// A process's models by name. One that is asked for loads on the registry's thread, while the others serve. If memory
/// is short, the one that has been idle longest is unloaded. If none is idle, the least recently used takes no new
/// requests until its open ones have ended. Any thread may use it, and it must outlive its leases.
class ModelRegistry {
 public:
  /// At most `most_caches` models that keep a cache are loaded at once.
  explicit ModelRegistry(std::vector<OfferedModel> models, std::size_t most_caches = SIZE_MAX);

  /// For one model, which stays loaded. Unless it has adapters with names, it answers to every name.
  ModelRegistry(std::string name, std::unique_ptr<ChatModel> model);

  ~ModelRegistry();

  /// Never waits. `wake` is called, on any thread, when a lease that was not ready has become so. Throws
  /// Error(not_found), with the names that there are.
  std::unique_ptr<ModelLease> acquire(const ModelChoice& choice, std::function<void()> wake = {});

  /// Leases of the loaded models, for a look at them that does not count as a use.
  std::vector<std::unique_ptr<ModelLease>> observe();

  std::vector<ModelStatus> list() const;

  /// Throws as `acquire` does.
  ModelStatus describe(const ModelChoice& choice) const;

  std::size_t size() const { return slots_.size(); }
  const std::string& first_name() const { return slots_.front().offer.names.front(); }

  /// As Engine::enroll, for all models, whenever they load.
  void enroll(const std::vector<std::string>& tenants);

  /// `listener` sees each model that loads from now on, before any request does. The one before it is not called again.
  using LoadListener = std::function<void(const std::string& name, ChatModel& model)>;
  void set_load_listener(LoadListener listener);

  /// Has every model shut down as after Engine::limit_shutdown.
  void limit_shutdown() { is_shutdown_limited_ = true; }

 private:
  friend class ModelLease;

  struct Slot {
    OfferedModel offer;
    std::unique_ptr<ChatModel> model;
    std::list<ModelLease*> waiting;
    int users = 0;
    int observers = 0;
    bool is_draining = false;
    std::uint64_t last_use = 0;
    std::uint64_t loads = 0;
    std::uint64_t failed_loads = 0;
  };

  struct Match {
    std::size_t slot = 0;
    std::string adapter;
  };

  Match find(const ModelChoice& choice) const;
  static ModelStatus status_of(const Slot& slot);

  // On the loader's thread.
  void run(const std::stop_token& stop);
  void load(Slot& slot, const std::stop_token& stop);
  bool unload_one(bool needs_cache, const std::stop_token& stop);

  // With the mutex held.
  Slot* next_to_load();
  Slot* least_recently_used(bool needs_cache, bool needs_idle);
  void settle_waiting(Slot& slot, const std::optional<Error>& failure = std::nullopt);
  void release(ModelLease& lease);

  std::deque<Slot> slots_;
  const std::size_t most_caches_ = SIZE_MAX;
  const bool takes_any_name_ = false;
  mutable std::atomic<bool> has_warned_of_name_ = false;
  std::atomic<bool> is_shutdown_limited_ = false;

  std::mutex listener_mutex_;
  LoadListener listener_;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<std::string> tenants_;
  std::uint64_t clock_ = 0;  ///< Counts uses.
  std::jthread loader_;
};

/// Keeps a model loaded, or a place among those who wait for it.
class ModelLease {
 public:
  ModelLease(const ModelLease&) = delete;
  ModelLease& operator=(const ModelLease&) = delete;
  ~ModelLease() { registry_.release(*this); }

  /// Both throw Error if the model could not be loaded.
  bool is_ready() const;
  ChatModel& wait() const;

  /// Once it is ready.
  ChatModel& model() const { return *model_; }

  const std::string& model_name() const { return slot_.offer.names.front(); }
  const std::string& adapter() const { return adapter_; }  ///< Or empty.

  /// What a reply calls the model.
  const std::string& name() const { return adapter_.empty() ? model_name() : adapter_; }

 private:
  friend class ModelRegistry;

  ModelLease(ModelRegistry& registry, ModelRegistry::Slot& slot) : registry_(registry), slot_(slot) {}

  ModelRegistry& registry_;
  ModelRegistry::Slot& slot_;
  std::string adapter_;
  std::function<void()> wake_;
  std::uint64_t arrival_ = 0;
  bool only_observes_ = false;
  ChatModel* model_ = nullptr;
  std::optional<Error> failure_;
};

}  // namespace quire
