#pragma once

#include <functional>

#include "cache/cached_sequence.h"
#include "cache/checkpoint_index.h"
#include "cache/offers.h"

namespace quire {

/// Chooses the pages and checkpoints that are worth saving in a tier beyond this process, and tells a handler of them.
class WriteBack {
 public:
  /// `fresh` parts have just been computed, and the others only used. It must not call the cache.
  using Handler = std::function<void(const CachedSequence& sequence, std::span<const StatePart> parts, bool fresh)>;

  WriteBack(const KvLayout& layout, PagePool& pool, const PrefixIndex& index, const CheckpointIndex& checkpoints)
      : layout_(layout), pool_(pool), index_(index), checkpoints_(checkpoints) {}

  /// Without one, nothing is saved.
  void set_handler(Handler handler) { handler_ = std::move(handler); }

  /// Nothing if the page has left the cache since the handler was told of it.
  std::optional<PageLease> lease(PageRef page);

  /// These two collect fresh parts, and `flush` tells the handler of them.
  void add(int group, TokenIndex end, PageId page);
  void add_full_pages(const CachedSequence& sequence, int first);
  void flush(const CachedSequence& sequence, bool fresh = true);

  /// For a sequence that stops: tells the handler of its unfinished page, and of all that its points need.
  void finish(const CachedSequence& sequence);

 private:
  /// Whether one of a sequence's resume points needs a group's page.
  bool serves_point(const CachedSequence& sequence, int group, int page) const;

  /// A page's parts that end at points within it.
  void add_partial_pages(const CachedSequence& sequence, int page);
  void add_used_parts(const CachedSequence& sequence);

  const KvLayout& layout_;
  PagePool& pool_;
  const PrefixIndex& index_;
  const CheckpointIndex& checkpoints_;
  Handler handler_;
  std::vector<StatePart> parts_;
};

}  // namespace quire
