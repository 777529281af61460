// The part of KvCache that serves recurrent layers: a sequence's live state, and the checkpoints that it leaves.

#include <algorithm>

#include "cache/kv_cache.h"

namespace quire {
namespace {

std::span<const TokenId> tokens_before(const CachedSequence& sequence, TokenIndex end) {
  return std::span(sequence.tokens).first(end.value());
}

}  // namespace

const KvCache::Checkpoint* KvCache::usable_checkpoint(std::span<const TokenId> tokens) {
  // With no paged layers, the index forgets a partial page as soon as its sequence has left.
  if (!layout_.groups.empty()) tokens = tokens.first(path_.end.value());
  const Checkpoint* checkpoint = checkpoints_.latest(path_.last_full, tokens);
  while (checkpoint != nullptr && !layout_.groups.empty()) {
    const TokenIndex paged = paged_point(checkpoint->end());
    if (paged == checkpoint->end()) break;
    checkpoint = checkpoints_.latest(checkpoint->parent, tokens.first(paged.value()));
  }
  return checkpoint;
}

void KvCache::resume_from(CachedSequence& sequence, const Checkpoint& checkpoint, bool is_repeat) {
  sequence.borrowed_state_.emplace(pool_, checkpoint.state);
  if (checkpoint.end() <= sequence.furthest_) return;
  sequence.resumed_at_ = checkpoint.end();
  if (!is_repeat) checkpoint.branches = std::min(checkpoint.branches + 1, Ranking::kMostHits);
  rank(sequence, checkpoint, std::max(checkpoint.branches, 1), Penalty::none);

  // The conversations that branch here each have a copy of the partial page, so none counts all of the reuses.
  if (checkpoint.count > 0 && !layout_.groups.empty()) {
    int& hits = path_.nodes[page_of(checkpoint.end())]->hits;
    hits = std::max(hits, checkpoint.branches);
  }
}

bool KvCache::own_state(CachedSequence& sequence, Evict evict) {
  if (!lacks_state(sequence)) return true;
  if (std::cmp_greater_equal(available_blocks(sequence, evict), layout_.state_blocks)) {
    sequence.live_state_ = allocate(state_group());
    return true;
  }
  // With no room for both, the checkpoint itself becomes the live state.
  if (!sequence.borrowed_state_) return false;
  while (pool_.has_claim(sequence.borrowed_state_->page(), ClaimKind::offer)) offers_.withdraw_oldest();
  if (pool_.claims(sequence.borrowed_state_->page()) > 1) return false;
  if (checkpoints_.owner(sequence.borrowed_state_->page()) != nullptr) evict_page(sequence.borrowed_state_->page());
  sequence.live_state_ = std::exchange(sequence.borrowed_state_, std::nullopt);
  return true;
}

bool KvCache::waits_for_lease(const CachedSequence& sequence) const {
  return lacks_state(sequence) && sequence.borrowed_state_ &&
         pool_.has_claim(sequence.borrowed_state_->page(), ClaimKind::lease);
}

Penalty KvCache::penalty_at(const CachedSequence& sequence, TokenIndex point) const {
  if (sequence.points_.is_likely(point) || !sequence.points_.contains(point)) return Penalty::none;
  const TokenIndex end = std::max(TokenIndex(sequence.prompt_length), point);
  const int new_pages = TokenRange{sequence.points_.from(), end}.size() / kPageTokens;
  return new_pages * layout_.page_blocks() > ranking_.one_off_blocks() ? Penalty::one_off : Penalty::unlikely_point;
}

std::optional<PageHold> KvCache::allocate_checkpoint(const CachedSequence& sequence, TokenIndex point, Evict evict) {
  if (std::cmp_less(available_blocks(sequence, evict), layout_.state_blocks)) return std::nullopt;
  // An unlikely point displaces nothing that would have outlasted it.
  const Penalty penalty = penalty_at(sequence, point);
  while (penalty != Penalty::none && std::cmp_less(pool_.usage().free, layout_.state_blocks)) {
    const std::optional<PageId> victim = pool_.evictable().victim();
    if (!victim) return std::nullopt;
    const PageRank rank = pool_.rank(*victim).value_or(PageRank{});
    if (rank.priority <= sequence.priority && rank.score > ranking_.score(0, penalty)) return std::nullopt;
    evict_page(*victim);
  }
  return allocate(state_group());
}

void KvCache::describe_runs(CachedSequence& sequence, Evict evict, Batch& batch, std::vector<PageLease>& leases) {
  const auto list = [&](const PageHold& state) {
    const std::span<const BlockId> blocks = pool_.blocks(state.page());
    batch.blocks.insert(batch.blocks.end(), blocks.begin(), blocks.end());
    leases.emplace_back(pool_, state.page());
    return batch.blocks.size() - blocks.size();
  };
  const std::size_t live = list(*sequence.live_state_);
  std::optional<std::size_t> from;
  if (sequence.computed_ > TokenIndex(0)) from = sequence.borrowed_state_ ? list(*sequence.borrowed_state_) : live;
  sequence.borrowed_state_.reset();
  sequence.state_in_step_ = true;

  BatchEntry& entry = batch.entries.back();
  entry.first_run = static_cast<int>(batch.runs.size());
  TokenIndex begin = entry.tokens.begin;
  const auto run_until = [&](TokenIndex end, std::size_t to) {
    batch.runs.push_back({entry.first_row + (begin - entry.tokens.begin), end - begin, from, to});
    ++entry.runs;
    begin = end;
    from = to;
  };
  if (sequence.saved_states_.empty()) {
    for (TokenIndex point = next_checkpoint(sequence, begin); point < entry.tokens.end;
         point = next_checkpoint(sequence, point)) {
      std::optional<PageHold> state = allocate_checkpoint(sequence, point, evict);
      if (state) sequence.saved_states_.push_back({point, *std::move(state)});
    }
  }
  for (const auto& [end, state] : sequence.saved_states_) run_until(end, list(state));
  run_until(entry.tokens.end, live);
}

TokenIndex KvCache::next_checkpoint(const CachedSequence& sequence, TokenIndex after) {
  return sequence.cursor_.parent != nullptr ? sequence.points_.after(after) : TokenIndex(kUnlimited);
}

bool KvCache::add_checkpoint(CachedSequence& sequence, TokenIndex end, PageId state) {
  if (sequence.cursor_.parent == nullptr) return false;
  const Checkpoint* added = checkpoints_.add(sequence.cursor_.parent, tokens_before(sequence, end), state);
  if (added == nullptr) return false;
  const Penalty penalty = penalty_at(sequence, end);
  rank(sequence, *added, 0, penalty);
  if (penalty == Penalty::none) sequence.checkpoint_blocks_ += layout_.state_blocks;
  if (keeper_) kept_.push_back({state_group(), end, pool_.ref(state)});
  return true;
}

void KvCache::commit_state(CachedSequence& sequence) {
  sequence.state_in_step_ = false;
  for (auto& [end, state] : sequence.saved_states_) {
    if (end < sequence.computed_ && sequence.points_.contains(end)) add_checkpoint(sequence, end, state.page());
    if (end == sequence.computed_) sequence.live_state_ = std::move(state);  // The guess after it was wrong.
  }
  sequence.saved_states_.clear();
  if (sequence.points_.contains(sequence.computed_)) checkpoint(sequence);
}

void KvCache::checkpoint(CachedSequence& sequence) {
  const bool is_current = sequence.live_state_ && !sequence.borrowed_state_ && !sequence.state_in_step_ &&
                          sequence.computed_ > TokenIndex(0);
  if (is_current && add_checkpoint(sequence, sequence.computed_, sequence.live_state_->page())) {
    sequence.borrowed_state_ = std::exchange(sequence.live_state_, std::nullopt);
    tell_keeper(sequence, true);
  }
}

void KvCache::expect_fork(CachedSequence& sequence, TokenIndex point) {
  if (point <= sequence.computed_) return;
  sequence.points_.add_fork(point);
  sequence.points_.plan(sequence.chat, sequence.views, sequence.prompt_length, sequence.points_.from(), spacing_);
}

void KvCache::release_state(CachedSequence& sequence, bool one_off) {
  for (const Checkpoint* found =
           checkpoints_.latest(sequence.cursor_.parent, tokens_before(sequence, sequence.computed_));
       found != nullptr; found = checkpoints_.latest(found->parent, tokens_before(sequence, found->end() - 1))) {
    const TokenIndex end = found->end();
    if (!sequence.chat.messages.empty() && end == sequence.chat.messages.front()) found->ends_system_prompt = true;
    if (end == sequence.resumed_at_ || (end < sequence.resumed_at_ && sequence.points_.is_likely(end))) {
      rank(sequence, *found, std::max(found->branches, 1), Penalty::none);
    } else if (end > sequence.resumed_at_ && one_off && found->branches == 0) {
      pool_.limit_score(found->state, ranking_.score(0, Penalty::one_off));
    } else if (end == sequence.computed_ || sequence.points_.is_likely(end)) {
      rank(sequence, *found, found->branches, Penalty::none);
    } else if (found->branches < 2 && !found->ends_system_prompt) {
      // Only one conversation has gone on from here, and it now has a later checkpoint.
      pool_.limit_score(found->state, ranking_.score(0, Penalty::unlikely_point));
    }
  }
  sequence.live_state_.reset();
  sequence.borrowed_state_.reset();
  sequence.saved_states_.clear();
  sequence.state_in_step_ = false;
}

void KvCache::rank(const CachedSequence& sequence, const Checkpoint& checkpoint, int hits, Penalty penalty) {
  // It is of no use without its pages, so it counts as deeper than any of them.
  pool_.raise_rank(checkpoint.state, {sequence.priority, ranking_.score(hits, penalty), page_of(checkpoint.end()) + 1});
}

}  // namespace quire
