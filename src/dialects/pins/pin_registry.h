#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "chat/misses/miss_finder.h"
#include "chat/models/model_registry.h"
#include "dialects/pins/pin_table.h"

namespace quire {

struct ParsedRequest;

struct PinStatus {
  std::string json() const;

  std::string name;
  std::string model;  ///< Or its adapter.
  std::int64_t created = 0;
  int tokens = 0;
  std::size_t bytes = 0;
  bool is_held = false;
};

/// The tenants' named prefixes, within their limits. Each is pinned again whenever its model loads. Any thread may use
/// it; the members that change what is stored may wait for the disk, and throw Error(io).
class PinRegistry {
 public:
  static constexpr std::size_t kTenantShare = 4;  ///< A tenant's pins take at most this part of a pool,
  static constexpr std::size_t kTotalShare = 2;   ///< and all of them together this one.
  static constexpr std::size_t kMostPins = 64;    ///< Of a tenant.
  static constexpr std::size_t kMostBodyBytes = std::size_t{16} << 20;  ///< Of all a tenant's pins.

  class Draft;

  /// Both must outlive it.
  PinRegistry(ModelRegistry& models, RequestHistory& history, const std::optional<std::filesystem::path>& cache_dir);
  PinRegistry(const PinRegistry&) = delete;
  PinRegistry& operator=(const PinRegistry&) = delete;
  ~PinRegistry();

  /// Before the first request: takes up what these tenants have stored. What cannot be pinned is only logged.
  void restore(const std::set<std::string>& tenants);

  /// Starts to compute a request of `kPins`. `wake` is called when the draft may be ready. Throws Error(bad_request) at
  /// a limit, and as Engine::pin does.
  std::unique_ptr<Draft> begin(const ModelLease& lease, const std::string& tenant, ParsedRequest request,
                               const std::function<void()>& wake);

  /// For a draft that is ready. It takes the place of the tenant's pin with that model and name.
  PinStatus commit(Draft& draft);

  std::vector<PinStatus> list(const std::string& tenant) const;

  /// For all models. Gives whether there was such a pin.
  bool erase(const std::string& tenant, const std::string& name);

  /// The first never waits, and leaves what is stored to the second.
  void drop_all(const std::string& tenant);
  void erase_stored(const std::string& tenant);

 private:
  struct Entry {
    bool has_name_of(const Entry& other) const {
      return tenant == other.tenant && definition.model == other.definition.model &&
             definition.name == other.definition.name;
    }

    std::string tenant;
    PinDefinition definition;
    bool is_draft = false;
    int tokens = 0;
    std::size_t bytes = 0;  ///< 0 while it has no room in its model's pool.
    std::unique_ptr<Pin> pin;
  };

  /// An entry's prefix, before it has room.
  struct Prefix {
    EngineRequest request;
    MissFinder finder;
  };

  Prefix read_prefix(const ChatModel& model, const Entry& entry, ParsedRequest request);
  void pin_stored(const std::string& name, ChatModel& model);

  // With the mutex held.
  void take_room(Entry& entry, const Engine& engine, int tokens) const;
  void require_within_limits(const Entry& entry) const;
  static PinStatus status_of(const Entry& entry, bool is_loaded);

  ModelRegistry& models_;
  RequestHistory& history_;

  std::mutex table_mutex_;  ///< Is taken before the other.
  PinTable table_;

  mutable std::mutex mutex_;
  std::list<Entry> entries_;  ///< The oldest first. Only its draft removes one that is a draft.
};

/// A pin that is being computed, and has its room meanwhile. Destroying it before the commit gives that up.
class PinRegistry::Draft {
 public:
  Draft(PinRegistry& registry, std::list<Entry>::iterator entry, MissFinder finder)
      : registry_(registry), entry_(entry), finder_(std::move(finder)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  /// Gives whether it is ready, without waiting. Throws Error if the model has failed.
  bool poll();

  const Usage& usage() const { return usage_; }

 private:
  friend class PinRegistry;

  PinRegistry& registry_;
  std::optional<std::list<Entry>::iterator> entry_;  ///< Until the commit.
  MissFinder finder_;
  Usage usage_;
};

}  // namespace quire
