#include "cache/feature_cache.h"

namespace quire {

bool FeatureCache::lease(const FeatureKey& key, std::vector<PageLease>& leases) {
  if (!has(key)) return false;
  for (const PageId page : index_.find(key)->pages) leases.emplace_back(pool_, page);
  return true;
}

void FeatureCache::describe(const FeatureKey& key, FeatureRun rows, Batch& batch) {
  const std::vector<PageId>& pages = index_.find(key)->pages;
  for (int done = 0; done < rows.rows; done += batch.features.back().rows) {
    const TokenIndex token(rows.first + done);
    const int slot = slot_of(token).value();
    batch.features.push_back({rows.first_row + done, std::min(rows.rows - done, kPageTokens - slot), slot,
                              pool_.send(pages[page_of(token)], batch.edits)});
  }
}

void FeatureCache::save(const CachedSequence& sequence, const TileSpan& tile, const SaveTerms& terms, Batch& batch) {
  const std::size_t blocks = divide_up(tile.cells(), kPageTokens) * pool_.blocks_per_page(pool_.feature_group());
  const std::size_t available = allocator_.available_blocks(sequence, Evict::sparingly);
  if (!sequence.is_listed() || available < terms.promised_blocks + blocks) return;

  std::vector<PageId> pages;
  for (int first = 0; first < tile.cells(); first += kPageTokens) {
    const PageHold hold = allocator_.allocate(pool_.feature_group());
    pages.push_back(hold.page());
    batch.saves.push_back({first, std::min(tile.cells() - first, kPageTokens), pool_.send(hold.page(), batch.edits)});
  }
  allocator_.ranking().advance(blocks);
  rank(sequence, index_.add(key_of(sequence, tile), std::move(pages)), terms.cost);
}

void FeatureCache::commit(const FeatureKey& key) {
  if (FeatureIndex::Features* features = index_.find(key)) features->is_written = true;
}

void FeatureCache::discard(const FeatureKey& key) {
  if (const FeatureIndex::Features* features = index_.find(key)) index_.evict(features->pages.front());
}

void FeatureCache::count_reuse(const CachedSequence& sequence, const TileSpan& tile, double cost) {
  FeatureIndex::Features* features = index_.find(key_of(sequence, tile));
  if (features == nullptr) return;
  features->hits = std::min(features->hits + 1, Ranking::kMostHits);
  rank(sequence, *features, cost);
}

void FeatureCache::rank(const CachedSequence& sequence, const FeatureIndex::Features& features, double cost) {
  const Ranking& ranking = allocator_.ranking();
  const double pages_of_keys =
      static_cast<double>(pool_.blocks_per_page(pool_.feature_group())) / std::max<double>(layout_.page_blocks(), 1);
  const std::int64_t score = ranking.score(features.hits, Penalty::none) + ranking.credit_for(cost / pages_of_keys);
  for (const PageId page : features.pages) pool_.raise_rank(page, {sequence.priority, score, 0});
}

}  // namespace quire
