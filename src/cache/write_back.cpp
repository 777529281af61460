// The part of KvCache that serves what lies beyond the process: what is worth keeping there, pages that are filled
// from there, and pages that are offered to another worker.

#include <algorithm>

#include "cache/kv_cache.h"

namespace quire {

bool KvCache::serves_point(const CachedSequence& sequence, int group, int page) const {
  // Reuse from a tier may end at the start of a point's page, so the window before that counts too.
  const auto needs_it = [&](TokenIndex point) {
    return point > start_of_page(page) &&
           layout_.groups[group].reach.pages_for(start_of_page(page_of(point))).contains(page);
  };
  return needs_it(sequence.points_.after(start_of_page(page))) || needs_it(TokenIndex(sequence.prompt_length - 1)) ||
         std::ranges::any_of(sequence.points_.likely(), needs_it);
}

void KvCache::keep_partial_pages(const CachedSequence& sequence, int page) {
  const TokenIndex first = std::max(start_of_page(page), sequence.points_.from()) + 1;
  const TokenIndex last = std::min(end_of_page(page) - 1, sequence.computed_);
  for (TokenIndex point = first; point <= last; point = point + 1) {
    const bool is_point =
        is_recurrent() ? sequence.points_.contains(point) : point.value() == sequence.prompt_length - 1;
    if (!is_point && point != sequence.computed_) continue;
    for (int group = 0; group < state_group(); ++group) {
      kept_.push_back({group, point, pool_.ref(sequence.tables_[group].at(page))});
    }
  }
}

/// Parts of a page wait until it is whole, or its sequence has stopped, since until then steps write to it.
void KvCache::keep_whole_page(const CachedSequence& sequence, int page) {
  for (int group = 0; group < state_group(); ++group) {
    if (!serves_point(sequence, group, page)) continue;
    kept_.push_back({group, end_of_page(page), pool_.ref(sequence.tables_[group].at(page))});
  }
  keep_partial_pages(sequence, page);
}

void KvCache::keep(CachedSequence& sequence) {
  if (!keeper_ || !is_listed(sequence)) return;
  checkpoint(sequence);
  const int last = page_of(sequence.computed_);
  for (int group = 0; group < state_group(); ++group) {
    const CachedSequence::Table& table = sequence.tables_[group];
    for (int page = std::max(table.span.first, page_of(sequence.points_.from())); page < last; ++page) {
      if (!serves_point(sequence, group, page)) kept_.push_back({group, end_of_page(page), pool_.ref(table.at(page))});
    }
  }
  keep_partial_pages(sequence, last);
  tell_keeper(sequence, true);
  keep_again(sequence);
  tell_keeper(sequence, false);
}

/// A prefix that is always found in memory would otherwise be the first that a tier drops.
void KvCache::keep_again(const CachedSequence& sequence) {
  const std::span<const TokenId> tokens = std::span(sequence.tokens).first(sequence.computed_.value());
  index_.find(sequence.scope, tokens, path_);
  const auto keep_page = [&](int group, TokenIndex end) {
    if (end > path_.end) return;
    const std::optional<PageId> id = path_.nodes[pages_before(end) - 1]->pages[group];
    if (id) kept_.push_back({group, end, pool_.ref(*id)});
  };
  const auto keep_point = [&](TokenIndex point) {
    for (int group = 0; group < state_group() && slot_of(point) != Slot(0); ++group) keep_page(group, point);
  };
  for (int page = 0; page < page_of(sequence.computed_); ++page) {
    for (int group = 0; group < state_group(); ++group) {
      const bool is_needed = sequence.tables_[group].span.contains(page) || serves_point(sequence, group, page);
      if (is_needed) keep_page(group, end_of_page(page));
    }
  }
  if (!is_recurrent()) return keep_point(TokenIndex(sequence.prompt_length - 1));
  for (const Checkpoint* found = checkpoints_.latest(sequence.cursor_.parent, tokens); found != nullptr;
       found = checkpoints_.latest(found->parent, tokens.first(found->end().value() - 1))) {
    keep_point(found->end());
    kept_.push_back({state_group(), found->end(), pool_.ref(found->state)});
  }
}

void KvCache::tell_keeper(CachedSequence& sequence, bool fresh) {
  if (kept_.empty()) return;
  keeper_(sequence, kept_, fresh);
  kept_.clear();
}

std::optional<PageLease> KvCache::lease(PageRef page) {
  return pool_.is_good(page) ? std::optional(PageLease(pool_, page.id)) : std::nullopt;
}

std::optional<Restore> KvCache::begin_restore(CachedSequence& sequence, TokenIndex end, Evict evict) {
  // What there is comes first, so that making room for the rest cannot evict it.
  index_.find(sequence.scope, std::span(sequence.tokens).first(end.value()), path_);
  std::vector<std::vector<std::optional<PageHold>>> found(layout_.groups.size());
  std::size_t lacking_blocks = layout_.state_blocks;
  for (int group = 0; group < state_group(); ++group) {
    CachedSequence::Table& table = sequence.tables_[group];
    table.span = layout_.groups[group].reach.pages_for(end);
    for (int page = 0; page < pages_before(end); ++page) {
      if (!table.span.contains(page)) continue;
      const std::optional<PageId> id = page < page_of(path_.end) ? path_.nodes[page]->pages[group] : std::nullopt;
      found[group].push_back(id ? std::optional(PageHold(pool_, *id)) : std::nullopt);
      if (!id) lacking_blocks += pool_.blocks_per_page(group);
    }
    for (const PageHold& hold : table.pages) rank(sequence, hold.page(), Penalty::none);
    table.pages.clear();
  }
  sequence.borrows_last_page_ = false;
  sequence.borrowed_state_.reset();
  if (available_blocks(sequence, evict) < lacking_blocks) return std::nullopt;

  Restore restore;
  const auto allocate_part = [&](int group, TokenIndex part_end) {
    PageHold hold = allocate(group);
    restore.parts.push_back({group, part_end, pool_.ref(hold.page())});
    restore.leases.emplace_back(pool_, hold.page());
    return hold;
  };
  for (int page = 0; page < pages_before(end); ++page) {
    for (int group = 0; group < state_group(); ++group) {
      CachedSequence::Table& table = sequence.tables_[group];
      if (!table.span.contains(page)) continue;
      std::optional<PageHold>& hold = found[group][table.pages.size()];
      table.pages.push_back(hold ? *std::move(hold) : allocate_part(group, end_of_part(page, end)));
    }
  }
  sequence.pages_ = pages_before(end);
  sequence.state_in_step_ = is_recurrent();
  if (is_recurrent()) sequence.live_state_ = allocate_part(state_group(), end);
  return restore;
}

bool KvCache::end_restore(CachedSequence& sequence, TokenIndex end, TokenIndex filled) {
  if (filled < end) {
    // Only layers that have dropped nothing can stand at an earlier point.
    const auto has_gap = [](const CachedSequence::Table& table) { return table.span.first > table.span.pinned; };
    if (filled <= sequence.computed_ || is_recurrent() || std::ranges::any_of(sequence.tables_, has_gap)) return false;
    for (int group = 0; group < state_group(); ++group) {
      CachedSequence::Table& table = sequence.tables_[group];
      table.pages.erase(table.pages.begin() + pages_before(filled), table.pages.end());
      table.span = layout_.groups[group].reach.pages_for(filled);
    }
    sequence.pages_ = pages_before(filled);
  }
  const TokenIndex begin = std::exchange(sequence.computed_, filled);
  sequence.state_in_step_ = false;
  if (is_listed(sequence)) {
    for (int page = page_of(begin); page < pages_before(filled); ++page) publish(sequence, page);
    sequence.points_.plan(sequence.chat, sequence.views, sequence.prompt_length, filled, spacing_);
    checkpoint(sequence);
  }
  sequence.reused_ += TokenRange{sequence.furthest_, std::min(filled, TokenIndex(sequence.prompt_length))}.size();
  sequence.furthest_ = std::max(sequence.furthest_, filled);
  return true;
}

OfferId KvCache::offer(CachedSequence& sequence) {
  const TokenIndex end = sequence.computed_;
  std::vector<StatePart> parts;
  for (int group = 0; group < state_group(); ++group) {
    const CachedSequence::Table& table = sequence.tables_[group];
    for (int page = 0; page < pages_before(end); ++page) {
      if (!table.span.contains(page)) continue;
      parts.push_back({group, end_of_part(page, end), pool_.ref(table.at(page))});
    }
  }
  if (is_recurrent()) {
    checkpoint(sequence);
    if (!sequence.borrowed_state_) sequence.borrowed_state_ = std::exchange(sequence.live_state_, std::nullopt);
    parts.push_back({state_group(), end, pool_.ref(sequence.borrowed_state_->page())});
  }
  return offers_.add(sequence.scope.tenant, std::move(parts));
}

}  // namespace quire
