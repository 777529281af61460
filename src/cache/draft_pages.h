#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "cache/prefix_index.h"

namespace quire {

/// The pool's pages that hold a draft's state. No sequence holds one, so any can be evicted at any time between two
/// passes of the draft, the least recently used first. They have no part in the prefix index or in its eviction order.
class DraftPages {
 public:
  /// Within a scope, a hash of all tokens up to a page's end. A collision costs only acceptance.
  using Key = std::pair<CacheScope, std::uint64_t>;

  struct Page {
    PageClaim<ClaimKind::draft> claim;
    std::optional<Key> key;
    std::list<std::shared_ptr<Page>>::iterator place;
  };

  /// It expires with its page.
  using Ref = std::weak_ptr<Page>;

  explicit DraftPages(PagePool& pool) : pool_(pool) {}

  std::size_t blocks() const { return blocks_; }

  /// There must be enough free blocks.
  Ref add(int group);

  /// Lets others find a full page, unless they can find an equal one.
  void publish(const Ref& ref, const Key& key);
  Ref find(const Key& key) const;

  // Both pass over a page that has gone. `release` frees one that nobody can find.
  void touch(const Ref& ref);
  void release(const Ref& ref);

  /// Gives false if there is none.
  bool evict_oldest();

  // Of a tenant's published pages.
  bool has(TenantId tenant) const { return !first_of(tenant).expired(); }
  void forget(TenantId tenant);

 private:
  Ref first_of(TenantId tenant) const;
  void erase(Page& page);

  PagePool& pool_;
  std::list<std::shared_ptr<Page>> by_use_;
  std::map<Key, Ref> by_key_;
  std::size_t blocks_ = 0;
};

}  // namespace quire
