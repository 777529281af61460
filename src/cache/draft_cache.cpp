#include "cache/draft_cache.h"

#include <algorithm>

#include "base/hash.h"

namespace quire {
namespace {

bool has_gone(const DraftPages::Ref& page) {
  return page.expired();
}

}  // namespace

DraftPages::Key DraftCache::next_key(const CachedSequence& sequence) const {
  const DraftState& state = sequence.draft;
  const int first = start_of_page(page_of(state.computed_)).value();
  std::uint64_t hash = state.hash_;
  for (const TokenId token : std::span(sequence.tokens).subspan(first, kPageTokens + layout_.draft.token_shift)) {
    hash = scramble(hash ^ static_cast<std::uint32_t>(token));
  }
  return {sequence.scope, hash};
}

void DraftCache::end_page(DraftState& state, const DraftPages::Ref& page, std::uint64_t hash) {
  state.hash_ = hash;
  state.computed_ = end_of_page(page_of(state.computed_));
  if (has_gone(page)) return;
  state.full_.push_back(page);
  pages_.touch(page);
  if (std::ssize(state.full_) <= std::max(layout_.draft.context / kPageTokens - 1, 1)) return;
  // The first page stays, since models put much of their attention there.
  pages_.release(state.full_[1]);
  state.full_.erase(state.full_.begin() + 1);
  state.sent_ = 0;
}

void DraftCache::release_open_pages(DraftState& state) {
  for (const DraftPages::Ref& page : state.open_) pages_.release(page);
  state.open_.clear();
  state.sent_ = std::min(state.sent_, static_cast<int>(state.full_.size()));
  state.computed_ = start_of_page(page_of(state.computed_));
}

void DraftCache::resume(CachedSequence& sequence, TokenRange wanted) {
  DraftState& state = sequence.draft;
  if (std::ranges::any_of(state.open_, has_gone)) release_open_pages(state);
  if (has_gone(state.recurrent_[0])) state.has_recurrent_ = false;
  while (end_of_page(page_of(state.computed_)) < wanted.end) {
    const DraftPages::Key key = next_key(sequence);
    // Recurrent state is not cached, so the tokens of a page that is would have to be computed all the same.
    const DraftPages::Ref found = sequence.is_listed() && !is_recurrent() ? pages_.find(key) : DraftPages::Ref();
    if (has_gone(found) && end_of_page(page_of(state.computed_)) > wanted.begin) break;
    release_open_pages(state);
    end_page(state, found, key.second);
  }
}

bool DraftCache::grow(CachedSequence& sequence, TokenIndex end) {
  DraftState& state = sequence.draft;
  if (!state.full_.empty()) pages_.touch(state.full_.front());
  for (const DraftPages::Ref& page : state.open_) pages_.touch(page);
  for (const DraftPages::Ref& page : state.recurrent_) pages_.touch(page);
  for (DraftPages::Ref& page : state.recurrent_) {
    if (!is_recurrent() || !has_gone(page)) continue;
    page = allocator_.allocate_for_draft(sequence, pool_.draft_state_group());
    if (&page == state.recurrent_.data()) state.has_recurrent_ = false;
  }
  while (layout_.draft.page_blocks > 0 && page_of(state.computed_) + std::ssize(state.open_) < pages_before(end)) {
    const DraftPages::Ref page = allocator_.allocate_for_draft(sequence, pool_.draft_group());
    if (has_gone(page)) return false;
    state.open_.push_back(page);
  }
  return true;
}

BlockList DraftCache::send(const DraftPages::Ref& page, Batch& batch) {
  return pool_.send(page.lock()->claim.page(), batch.edits);
}

void DraftCache::send_tables(CachedSequence& sequence, TokenRange indices, Batch& batch) {
  DraftState& state = sequence.draft;
  const int full = static_cast<int>(state.full_.size());
  for (int group = 0; group < std::ssize(layout_.draft.groups); ++group) {
    const int first = std::max(state.sent_, layout_.draft.groups[group].attention_span.pages_for(indices.begin).first);
    for (int page = first; page < pages_before(indices.end); ++page) {
      const int word = tables_.word_of(sequence.slot, static_cast<int>(layout_.groups.size()) + group, page);
      const BlockList list = send(page < full ? state.full_[page] : state.open_[page - full], batch);
      batch.edits.push_back({word, list.value()});
    }
  }
  state.sent_ = pages_before(indices.end);
}

bool DraftCache::describe(CachedSequence& sequence, TokenRange rows, bool are_drafted, Batch& batch) {
  DraftState& state = sequence.draft;
  if (std::ranges::any_of(state.open_, has_gone)) return false;
  if (is_recurrent() && std::ranges::any_of(state.recurrent_, has_gone)) return false;
  if (std::erase_if(state.full_, has_gone) > 0) state.sent_ = 0;

  const int missing = start_of_page(page_of(state.computed_)) - start_of_page(static_cast<int>(state.full_.size()));
  BatchEntry entry{{rows.begin - missing, rows.end - missing}, batch.rows(), sequence.slot};
  send_tables(sequence, entry.tokens, batch);
  if (is_recurrent()) {
    StateRun run{entry.first_row, rows.size(), std::nullopt, send(state.recurrent_[are_drafted ? 1 : 0], batch)};
    if (state.has_recurrent_) run.from = send(state.recurrent_[rows.begin > state.computed_ ? 1 : 0], batch);
    entry.first_run = static_cast<int>(batch.runs.size());
    entry.runs = 1;
    batch.runs.push_back(run);
  }
  // A backend may read one for each row, whichever layers it runs.
  for (int row = 0; layout_.is_bidirectional() && row < rows.size(); ++row) {
    batch.horizons.push_back(entry.tokens.begin + row + 1);
  }
  batch.entries.push_back(entry);
  return true;
}

void DraftCache::commit(CachedSequence& sequence, TokenIndex end) {
  DraftState& state = sequence.draft;
  while (end_of_page(page_of(state.computed_)) <= end) {
    const DraftPages::Key key = next_key(sequence);
    DraftPages::Ref page;
    if (!state.open_.empty()) {
      page = state.open_.front();
      state.open_.erase(state.open_.begin());
    }
    if (sequence.is_listed() && !is_recurrent()) pages_.publish(page, key);
    end_page(state, page, key.second);
  }
  state.computed_ = end;
  state.has_recurrent_ = true;
}

void DraftCache::release(CachedSequence& sequence) {
  DraftState& state = sequence.draft;
  release_open_pages(state);
  for (const DraftPages::Ref& page : state.full_) pages_.release(page);
  for (const DraftPages::Ref& page : state.recurrent_) pages_.release(page);
  state = {};
}

}  // namespace quire
