#include "cache/feature_index.h"

#include "base/error.h"

namespace quire {

bool FeatureIndex::has(const FeatureKey& key) const {
  const auto tile = tiles_.find(key);
  return tile != tiles_.end() && tile->second.is_written;
}

FeatureIndex::Features* FeatureIndex::find(const FeatureKey& key) {
  const auto tile = tiles_.find(key);
  return tile == tiles_.end() ? nullptr : &tile->second;
}

FeatureIndex::Features& FeatureIndex::add(const FeatureKey& key, std::vector<PageId> pages) {
  const auto [tile, is_new] = tiles_.emplace(key, Features{std::move(pages)});
  check(is_new, "a tile whose features are cached is not encoded");
  for (const PageId page : tile->second.pages) {
    owners_.emplace(page, tile);
    pool_.cache(page, key.scope.tenant);
  }
  return tile->second;
}

std::size_t FeatureIndex::evict(PageId page) {
  const Tiles::iterator tile = owners_.at(page);
  const std::size_t blocks = tile->second.pages.size() * pool_.blocks_of(page);
  erase(tile);
  return blocks;
}

void FeatureIndex::forget(TenantId tenant) {
  for (auto tile = tiles_.begin(); tile != tiles_.end();) {
    tile = tile->first.scope.tenant == tenant ? erase(tile) : std::next(tile);
  }
}

FeatureIndex::Tiles::iterator FeatureIndex::erase(Tiles::iterator tile) {
  for (const PageId page : tile->second.pages) {
    owners_.erase(page);
    pool_.uncache(page);
  }
  return tiles_.erase(tile);
}

}  // namespace quire
