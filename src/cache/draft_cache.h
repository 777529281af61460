#pragma once

#include "cache/page_allocator.h"
#include "spec/step.h"

namespace quire {

/// Gives sequences the state of their draft model or MTP layer. Any of it may be missing: the draft then sees only the
/// pages that are left, whose keys keep their true positions. So a token's index in a draft's batch is its place among
/// those pages, and not its place in the sequence.
///
/// Between two steps of the model, a sequence goes through `resume`, and then `grow`, `describe` and perhaps `commit`
/// for each pass of the draft. A pass must have finished before anything else takes blocks from the pool.
class DraftCache {
 public:
  DraftCache(const KvLayout& layout, const PageTableLayout& tables, PagePool& pool, PageAllocator& allocator,
             DraftPages& pages)
      : layout_(layout), tables_(tables), pool_(pool), allocator_(allocator), pages_(pages) {}

  std::size_t blocks() const { return pages_.blocks(); }

  /// Moves a sequence's draft on towards `wanted.end`: over the pages that are cached, and over any others that end
  /// before `wanted`. At least one row is left to compute.
  void resume(CachedSequence& sequence, TokenRange wanted);

  /// Makes room for the rows before `end`, and gives whether there was any. That may take other sequences' pages.
  bool grow(CachedSequence& sequence, TokenIndex end);

  /// Adds an entry to a batch, with its runs and table edits; or gives false if a page has gone since `grow`. The
  /// caller adds the rows. Those of draft tokens leave the recurrent state as it is.
  bool describe(CachedSequence& sequence, TokenRange rows, bool are_drafted, Batch& batch);

  /// After a pass over a sequence's true tokens. Its full pages can then be found.
  void commit(CachedSequence& sequence, TokenIndex end);

  void release(CachedSequence& sequence);

 private:
  bool is_recurrent() const { return layout_.draft.state_blocks > 0; }

  /// Of the page that `computed` lies in, whose tokens must all be known.
  DraftPages::Key next_key(const CachedSequence& sequence) const;

  /// Moves on to the next page. `page` may be empty.
  void end_page(DraftState& state, const DraftPages::Ref& page, std::uint64_t hash);

  void release_open_pages(DraftState& state);
  BlockList send(const DraftPages::Ref& page, Batch& batch);
  void send_tables(CachedSequence& sequence, TokenRange indices, Batch& batch);

  const KvLayout& layout_;
  const PageTableLayout& tables_;
  PagePool& pool_;
  PageAllocator& allocator_;
  DraftPages& pages_;
};

}  // namespace quire
