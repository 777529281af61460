#include "cache/feature_index.h"

#include "base/error.h"

namespace quire {

bool FeatureIndex::has(const FeatureKey& key) const {
  const auto view = views_.find(key);
  return view != views_.end() && view->second.is_written;
}

FeatureIndex::Features* FeatureIndex::find(const FeatureKey& key) {
  const auto view = views_.find(key);
  return view == views_.end() ? nullptr : &view->second;
}

FeatureIndex::Features& FeatureIndex::add(const FeatureKey& key, std::vector<PageId> pages) {
  const auto [view, is_new] = views_.emplace(key, Features{std::move(pages)});
  check(is_new, "a view whose features are cached is not encoded");
  for (const PageId page : view->second.pages) {
    owners_.emplace(page, view);
    pool_.cache(page, key.scope.tenant);
  }
  return view->second;
}

std::size_t FeatureIndex::evict(PageId page) {
  const Views::iterator view = owners_.at(page);
  const std::size_t blocks = view->second.pages.size() * pool_.blocks(page).size();
  erase(view);
  return blocks;
}

void FeatureIndex::forget(TenantId tenant) {
  for (auto view = views_.begin(); view != views_.end();) {
    view = view->first.scope.tenant == tenant ? erase(view) : std::next(view);
  }
}

FeatureIndex::Views::iterator FeatureIndex::erase(Views::iterator view) {
  for (const PageId page : view->second.pages) {
    owners_.erase(page);
    pool_.uncache(page);
  }
  return views_.erase(view);
}

}  // namespace quire
