#pragma once

#include <map>
#include <vector>

#include "cache/prefix_index.h"
#include "cache/tile_names.h"

namespace quire {

/// What a view's features are found by, whatever tokens come before it.
struct FeatureKey {
  CacheScope scope;
  ViewDigest digest{};

  auto operator<=>(const FeatureKey&) const = default;
};

/// Finds the pages of views' features. An encoder cannot make part of a view, so its pages are evicted together.
class FeatureIndex {
 public:
  struct Features {
    std::vector<PageId> pages;
    bool is_written = false;  ///< The step that saves them has retired.
    int hits = 0;             ///< Requests that reused them.
  };

  explicit FeatureIndex(PagePool& pool) : pool_(pool) {}

  std::size_t size() const { return views_.size(); }

  /// Whether a view's features are here, and written.
  bool has(const FeatureKey& key) const;

  /// Null for a view that is not here.
  Features* find(const FeatureKey& key);

  /// The view must not be here.
  Features& add(const FeatureKey& key, std::vector<PageId> pages);

  bool owns(PageId page) const { return owners_.contains(page); }

  /// Takes the view that has this page out of the cache, and gives the blocks that it had.
  std::size_t evict(PageId page);

  void forget(TenantId tenant);

 private:
  using Views = std::map<FeatureKey, Features>;

  Views::iterator erase(Views::iterator view);

  PagePool& pool_;
  Views views_;
  std::map<PageId, Views::iterator> owners_;
};

}  // namespace quire
