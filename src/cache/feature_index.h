#pragma once

#include <map>
#include <vector>

#include "cache/prefix_index.h"
#include "cache/tile_names.h"

namespace quire {

/// What a tile's features are found by, whatever tokens come before it.
struct FeatureKey {
  CacheScope scope;
  TileDigest digest{};

  auto operator<=>(const FeatureKey&) const = default;
};

/// Finds the pages of tiles' features. An encoder cannot make part of a tile, so its pages are evicted together.
class FeatureIndex {
 public:
  struct Features {
    std::vector<PageId> pages;
    bool is_written = false;  ///< The step that saves them has retired.
    int hits = 0;             ///< Requests that reused them.
  };

  explicit FeatureIndex(PagePool& pool) : pool_(pool) {}

  std::size_t size() const { return tiles_.size(); }

  /// Whether a tile's features are here, and written.
  bool has(const FeatureKey& key) const;

  /// Null for a tile that is not here.
  Features* find(const FeatureKey& key);

  /// The tile must not be here.
  Features& add(const FeatureKey& key, std::vector<PageId> pages);

  bool owns(PageId page) const { return owners_.contains(page); }

  /// Takes the tile that has this page out of the cache, and gives the blocks that it had.
  std::size_t evict(PageId page);

  void forget(TenantId tenant);

 private:
  using Tiles = std::map<FeatureKey, Features>;

  Tiles::iterator erase(Tiles::iterator tile);

  PagePool& pool_;
  Tiles tiles_;
  std::map<PageId, Tiles::iterator> owners_;
};

}  // namespace quire
