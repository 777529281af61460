#include "cache/state_cache.h"

namespace quire {

void StateCache::resume(CachedSequence& sequence, const Checkpoint& checkpoint, Reuse reuse) {
  sequence.state.borrowed_.emplace(pool_, checkpoint.state);
  if (reuse == Reuse::own) return;
  sequence.state.resumed_at_ = checkpoint.end();
  if (reuse == Reuse::branch) checkpoint.branches = std::min(checkpoint.branches + 1, Ranking::kMostHits);
  rank(sequence, checkpoint, std::max(checkpoint.branches, 1));
}

bool StateCache::reserve(CachedSequence& sequence, Evict evict) {
  SequenceState& state = sequence.state;
  if (missing_blocks(sequence) == 0) return true;
  if (allocator_.available_blocks(sequence, evict) >= blocks()) {
    state.live_ = allocator_.allocate(pool_.state_group());
  } else if (state.borrowed_ && allocator_.take_over(state.borrowed_->page())) {
    state.live_ = std::exchange(state.borrowed_, std::nullopt);
    state.is_current_ = true;
  }
  return state.live_.has_value();
}

bool StateCache::waits_for_lease(const CachedSequence& sequence) const {
  const SequenceState& state = sequence.state;
  return !state.live_ && state.borrowed_ && pool_.has_claim(state.borrowed_->page(), ClaimKind::lease);
}

void StateCache::reserve_snapshot(CachedSequence& sequence, TokenIndex draft_token) {
  if (blocks() > 0) sequence.state.snapshots_.push_back({draft_token, allocator_.allocate(pool_.state_group())});
}

bool StateCache::reserve_second(CachedSequence& sequence) {
  if (second_blocks(sequence) == blocks()) return true;
  if (allocator_.spare_blocks(sequence) < blocks()) return false;
  sequence.state.second_ = allocator_.allocate(pool_.state_group());
  return true;
}

void StateCache::describe(CachedSequence& sequence, Evict evict, Batch& batch) {
  if (blocks() == 0) return;
  SequenceState& state = sequence.state;
  BatchEntry& entry = batch.entries.back();
  TokenIndex begin = entry.tokens.begin;
  std::optional<BlockList> from;
  if (begin > TokenIndex(0)) from = pool_.send((state.borrowed_ ? state.borrowed_ : state.live_)->page(), batch.edits);
  if (sequence.is_in_flight()) std::swap(state.live_, state.second_);
  state.borrowed_.reset();
  state.is_current_ = false;

  const bool has_draft = !state.snapshots_.empty() && state.snapshots_.back().end > begin;
  for (TokenIndex point = sequence.next_checkpoint(begin); !has_draft && point < entry.tokens.end;
       point = sequence.next_checkpoint(point)) {
    if (allocator_.available_blocks(sequence, evict) < blocks()) break;
    std::optional<PageHold> hold =
        allocator_.allocate_if_worth_it(pool_.state_group(), sequence.priority, allocator_.penalty_at(sequence, point));
    if (hold) state.snapshots_.push_back({point, *std::move(hold)});
  }

  entry.first_run = static_cast<int>(batch.runs.size());
  const auto run_until = [&](TokenIndex end, const PageHold& written) {
    const BlockList to = pool_.send(written.page(), batch.edits);
    batch.runs.push_back({entry.first_row + (begin - entry.tokens.begin), end - begin, from, to});
    ++entry.runs;
    begin = end;
    from = to;
  };
  for (const auto& [end, hold] : state.snapshots_) {
    if (end > begin) run_until(end, hold);
  }
  run_until(entry.tokens.end, *state.live_);
}

void StateCache::commit(CachedSequence& sequence) {
  if (blocks() == 0) return;
  SequenceState& state = sequence.state;
  state.is_current_ = true;
  for (auto& [end, hold] : state.snapshots_) {
    if (end < sequence.computed() && sequence.points.contains(end)) add_checkpoint(sequence, end, hold.page());
    if (end == sequence.computed()) state.live_ = std::move(hold);  // The draft token after it was wrong.
  }
  std::erase_if(state.snapshots_,
                [&](auto& kept) { return !sequence.is_in_flight() || kept.end < sequence.computed(); });
  if (!sequence.is_in_flight()) state.second_.reset();
  if (sequence.points.contains(sequence.computed())) checkpoint(sequence);
}

void StateCache::checkpoint(CachedSequence& sequence) {
  SequenceState& state = sequence.state;
  std::optional<PageHold>& current = sequence.is_in_flight() ? state.second_ : state.live_;
  if (!state.is_current_ || !add_checkpoint(sequence, sequence.computed(), current->page())) return;
  if (!sequence.is_in_flight()) state.borrowed_ = std::move(current);  // Its next step starts from there.
  current.reset();
  state.is_current_ = false;
  write_back_.flush(sequence);
}

bool StateCache::add_checkpoint(CachedSequence& sequence, TokenIndex end, PageId state) {
  if (!sequence.is_listed()) return false;
  const Checkpoint* added = index_.add(sequence.pages.node(), sequence.tokens_before(end), state);
  if (added == nullptr) return false;
  const Penalty penalty = allocator_.penalty_at(sequence, end);
  rank(sequence, *added, 0, penalty);
  if (penalty == Penalty::none) sequence.state.checkpoint_blocks_ += blocks();
  write_back_.add(pool_.state_group(), end, state);
  return true;
}

PageId StateCache::freeze(CachedSequence& sequence) {
  checkpoint(sequence);
  if (!sequence.state.borrowed_) sequence.state.borrowed_ = std::exchange(sequence.state.live_, std::nullopt);
  sequence.state.is_current_ = false;
  return sequence.state.borrowed_->page();
}

PageId StateCache::begin_restore(CachedSequence& sequence) {
  return sequence.state.live_.emplace(allocator_.allocate(pool_.state_group())).page();
}

void StateCache::discard(CachedSequence& sequence) {
  sequence.state.live_.reset();
  sequence.state.second_.reset();
  sequence.state.borrowed_.reset();
  sequence.state.snapshots_.clear();
  sequence.state.is_current_ = false;
}

void StateCache::release(CachedSequence& sequence, bool one_off) {
  if (blocks() == 0) return;
  const TokenIndex resumed_at = sequence.state.resumed_at_;
  for (const Checkpoint* found = index_.latest(sequence.pages.node(), sequence.tokens_before(sequence.computed()));
       found != nullptr; found = index_.latest(found->parent, sequence.tokens_before(found->end() - 1))) {
    const TokenIndex end = found->end();
    if (!sequence.chat.messages.empty() && end == sequence.chat.messages.front()) found->ends_system_prompt = true;
    if (end == resumed_at || (end < resumed_at && sequence.points.is_likely(end))) {
      rank(sequence, *found, std::max(found->branches, 1));
    } else if (end > resumed_at && one_off && found->branches == 0) {
      pool_.limit_score(found->state, allocator_.ranking().score(0, Penalty::one_off));
    } else if (end == sequence.computed() || sequence.points.is_likely(end)) {
      rank(sequence, *found, found->branches);
    } else if (found->branches < 2 && !found->ends_system_prompt) {
      // Only one conversation has gone on from here, and it now has a later checkpoint.
      pool_.limit_score(found->state, allocator_.ranking().score(0, Penalty::unlikely_point));
    }
  }
  discard(sequence);
}

void StateCache::rank(const CachedSequence& sequence, const Checkpoint& checkpoint, int hits, Penalty penalty) {
  // It is of no use without its pages, so it counts as deeper than any of them.
  pool_.raise_rank(checkpoint.state,
                   {sequence.priority, allocator_.ranking().score(hits, penalty), page_of(checkpoint.end()) + 1});
}

}  // namespace quire
