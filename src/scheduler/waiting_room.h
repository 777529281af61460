#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "scheduler/sequence.h"

namespace quire {

/// Who is next: the tenants' queues, and what each tenant has had so far.
class WaitingRoom {
 public:
  int size() const { return size_; }

  void add(Sequence& sequence);
  void remove(Sequence& sequence);

  /// The first in line of the tenant that has the fewest sequences running, or null.
  Sequence* next() const;

  int running(const Sequence& of_tenant) const { return tenant(of_tenant).running; }
  void count_running(const Sequence& of_tenant, int change) { tenants_[index(of_tenant)].running += change; }

  /// A tenant's only sequence must be able to end. But running more at once is no reason to evict others' pages.
  Evict eviction_right(const Sequence& sequence) const {
    return running(sequence) == (sequence.is_running() ? 1 : 0) ? Evict::anything : Evict::sparingly;
  }

  /// The prompt tokens that a tenant has been served. The tenant with the fewest goes first. Idling saves none up.
  std::int64_t served(const Sequence& of_tenant) const { return tenant(of_tenant).served; }
  void count_served(const Sequence& of_tenant, int tokens);

  /// Forgets what a tenant without sequences has had.
  void retire(TenantId tenant);

 private:
  struct ByTurn {
    bool operator()(const Sequence* left, const Sequence* right) const { return left->turn() < right->turn(); }
  };

  struct Tenant {
    std::set<Sequence*, ByTurn> queue;
    int running = 0;
    std::int64_t served = 0;
  };

  static std::size_t index(const Sequence& sequence) { return sequence.tenant().value(); }
  const Tenant& tenant(const Sequence& sequence) const { return tenants_[index(sequence)]; }

  std::vector<Tenant> tenants_;
  int size_ = 0;
  std::int64_t least_served_ = 0;
};

}  // namespace quire
