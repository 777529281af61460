// The part of KvCache that serves pictures: the names of views, and the features that are kept of them.

#include <algorithm>

#include "cache/kv_cache.h"

namespace quire {
namespace {

std::span<TokenId> tokens_of(CachedSequence& sequence, const ViewSpan& view) {
  return std::span(sequence.tokens).subspan(view.tokens.begin.value(), view.tokens.size());
}

int pages_of(const ViewSpan& view) {
  return divide_up(view.tokens.size(), kPageTokens);
}

}  // namespace

std::span<const ViewSpan> CachedSequence::views_in(TokenRange range) const {
  const auto first = std::ranges::partition_point(views, [&](auto& view) { return view.tokens.end <= range.begin; });
  return {first, std::partition_point(first, views.end(), [&](auto& view) { return view.tokens.begin < range.end; })};
}

void KvCache::name_views(CachedSequence& sequence) {
  for (const ViewSpan& view : sequence.views) names_.name(view.digest, tokens_of(sequence, view));
}

void KvCache::release_names(CachedSequence& sequence) {
  for (const ViewSpan& view : sequence.views) names_.release(tokens_of(sequence, view));
}

bool KvCache::lease_features(const FeatureKey& key, std::vector<PageLease>& leases) {
  if (!features_.has(key)) return false;
  for (const PageId page : features_.find(key)->pages) leases.emplace_back(pool_, page);
  return true;
}

void KvCache::describe_features(const FeatureKey& key, FeatureRun rows, Batch& batch) {
  const std::vector<PageId>& pages = features_.find(key)->pages;
  for (int done = 0; done < rows.rows; done += batch.features.back().rows) {
    const TokenIndex token(rows.first + done);
    const int slot = slot_of(token).value();
    batch.features.push_back(
        {rows.first_row + done, std::min(rows.rows - done, kPageTokens - slot), slot, batch.blocks.size()});
    const std::span<const BlockId> blocks = pool_.blocks(pages[page_of(token)]);
    batch.blocks.insert(batch.blocks.end(), blocks.begin(), blocks.end());
  }
}

void KvCache::count_reuse(const CachedSequence& sequence, const ViewSpan& view, double cost) {
  FeatureIndex::Features* features = features_.find(sequence.key_of(view));
  if (features == nullptr) return;
  features->hits = std::min(features->hits + 1, Ranking::kMostHits);
  rank(sequence, *features, cost);
}

void KvCache::save_features(const CachedSequence& sequence, const ViewSpan& view, const SaveTerms& terms, Batch& batch,
                            std::vector<PageLease>& leases) {
  const std::size_t blocks = pages_of(view) * pool_.blocks_per_page(feature_group());
  if (!is_listed(sequence) || available_blocks(sequence, Evict::sparingly) < terms.promised_blocks + blocks) return;

  std::vector<PageId> pages;
  for (int first = 0; first < view.tokens.size(); first += kPageTokens) {
    const PageHold hold = allocate(feature_group());
    pages.push_back(hold.page());
    leases.emplace_back(pool_, hold.page());
    batch.saves.push_back({first, std::min(view.tokens.size() - first, kPageTokens), batch.blocks.size()});
    const std::span<const BlockId> written = pool_.blocks(hold.page());
    batch.blocks.insert(batch.blocks.end(), written.begin(), written.end());
  }
  ranking_.advance(blocks);
  rank(sequence, features_.add(sequence.key_of(view), std::move(pages)), terms.cost);
}

void KvCache::commit_features(const FeatureKey& key) {
  if (FeatureIndex::Features* features = features_.find(key)) features->is_written = true;
}

void KvCache::rank(const CachedSequence& sequence, const FeatureIndex::Features& features, double cost) {
  const double pages_of_keys =
      static_cast<double>(pool_.blocks_per_page(feature_group())) / std::max<double>(layout_.page_blocks(), 1);
  const std::int64_t score = ranking_.score(features.hits, Penalty::none) + ranking_.credit_for(cost / pages_of_keys);
  for (const PageId page : features.pages) pool_.raise_rank(page, {sequence.priority, score, 0});
}

}  // namespace quire
