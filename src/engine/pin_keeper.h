#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/pin.h"
#include "engine/request.h"

namespace quire {

/// Sees that each pin's prefix is in the cache, or on its way there. A pin has the id of its first request, and so has
/// each that computes it again. For the engine's thread.
class PinKeeper {
 public:
  explicit PinKeeper(KvCache& cache) : cache_(cache) {}

  void add(SequenceId id, std::shared_ptr<PinOrder> order) { orders_.emplace(id, std::move(order)); }
  void remove(SequenceId id);

  /// After each step of a request.
  void note_displaced(const Sequence& sequence);

  /// For any request that has ended, while its sequence still has its pages.
  void retire(Request& request);

  /// Before the cache forgets a tenant.
  void forget(TenantId tenant);

  /// Requests for the prefixes that have to be computed again.
  std::vector<std::unique_ptr<Request>> take_due();

 private:
  void mark_lost(SequenceId id);

  KvCache& cache_;
  std::map<SequenceId, std::shared_ptr<PinOrder>> orders_;
  std::vector<SequenceId> due_;
};

}  // namespace quire
