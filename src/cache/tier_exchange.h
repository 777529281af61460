#pragma once

#include "cache/state_cache.h"

namespace quire {

/// Pages that a sequence has been given to fill from a tier: page by page, and then the state.
struct Restore {
  std::vector<StatePart> parts;
  std::vector<PageLease> leases;
};

/// Moves a sequence's whole state across the process's edge: in from a tier, or out on offer to another worker.
class TierExchange {
 public:
  TierExchange(const KvLayout& layout, PagePool& pool, PageAllocator& allocator, PrefixIndex& index, StateCache& states,
               Offers& offers)
      : layout_(layout), pool_(pool), allocator_(allocator), index_(index), states_(states), offers_(offers) {}

  /// For a sequence that has computed nothing since it was attached: gives it all that it needs at `end`, from the
  /// cache where that has it and otherwise as pages to be filled. Gives nothing if there is no room. Until
  /// `end_restore`, and after any failure, the sequence can only be attached or released.
  std::optional<Restore> begin_restore(CachedSequence& sequence, TokenIndex end, Evict evict);

  /// The parts before `filled` have been, and nothing writes to the others any more. Gives whether that is a gain.
  bool end_restore(CachedSequence& sequence, TokenIndex end, TokenIndex filled);

  /// Puts on offer all that another sequence would need to stand where this one does, which must not have grown since
  /// its last commit.
  OfferId offer(CachedSequence& sequence);

 private:
  const KvLayout& layout_;
  PagePool& pool_;
  PageAllocator& allocator_;
  PrefixIndex& index_;
  StateCache& states_;
  Offers& offers_;
};

}  // namespace quire
