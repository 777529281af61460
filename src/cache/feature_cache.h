#pragma once

#include "cache/page_allocator.h"
#include "spec/step.h"

namespace quire {

inline FeatureKey key_of(const CachedSequence& sequence, const TileSpan& tile) {
  CacheScope scope = sequence.scope;
  scope.keep = 0;  // Features depend on no other token.
  return {scope, tile.digest};
}

/// What the image encoder made of tiles, kept in the pool. No sequence holds them from step to step.
class FeatureCache {
 public:
  struct SaveTerms {
    double cost = 1;                  ///< The time to encode one of the tile's tokens, in prompt tokens.
    std::size_t promised_blocks = 0;  ///< To running sequences, which come first.
  };

  FeatureCache(const KvLayout& layout, PagePool& pool, PageAllocator& allocator, FeatureIndex& index)
      : layout_(layout), pool_(pool), allocator_(allocator), index_(index) {}

  std::size_t size() const { return index_.size(); }
  bool has(const FeatureKey& key) const { return index_.has(key); }

  /// Leases a tile's features if they are cached, and says whether they are.
  bool lease(const FeatureKey& key, std::vector<PageLease>& leases);

  /// Adds the runs that read leased features into `rows`, whose `first` is a place among the tile's features.
  void describe(const FeatureKey& key, FeatureRun rows, Batch& batch);

  /// Has a batch save the tile that its piece finishes, if there is room. Others find it after `commit`.
  void save(const CachedSequence& sequence, const TileSpan& tile, const SaveTerms& terms, Batch& batch);
  void commit(const FeatureKey& key);

  /// In place of `commit`, if the step has failed.
  void discard(const FeatureKey& key);

  /// Notes that a sequence did not have to encode a tile. `cost` is as in SaveTerms.
  void count_reuse(const CachedSequence& sequence, const TileSpan& tile, double cost);

 private:
  void rank(const CachedSequence& sequence, const FeatureIndex::Features& features, double cost);

  const KvLayout& layout_;
  PagePool& pool_;
  PageAllocator& allocator_;
  FeatureIndex& index_;
};

}  // namespace quire
