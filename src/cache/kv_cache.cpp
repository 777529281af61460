#include "cache/kv_cache.h"

#include <algorithm>

namespace quire {
namespace {

/// The part of the pool that guesses may take from what is cached.
constexpr std::size_t kDraftShare = 16;

}  // namespace

void CachedSequence::list_pages(std::vector<PageId>& pages) const {
  for (const Table& table : tables_) {
    for (const PageHold& hold : table.pages) pages.push_back(hold.page());
  }
  if (borrowed_state_) pages.push_back(borrowed_state_->page());
  if (live_state_) pages.push_back(live_state_->page());
}

KvCache::KvCache(KvLayout layout, std::size_t blocks, bool reuse, int feature_page_blocks)
    : layout_(std::move(layout)),
      reuse_(reuse),
      spacing_(PointSpacing::of(layout_)),
      pool_(layout_, blocks, feature_page_blocks),
      index_(pool_, names_, static_cast<int>(layout_.groups.size())),
      checkpoints_(pool_, names_, index_),
      features_(pool_),
      offers_(pool_),
      ranking_(blocks) {}

std::size_t KvCache::available_blocks(const CachedSequence& sequence, Evict evict) const {
  const std::size_t all = pool_.usage().free + pool_.usage().cached;
  if (evict == Evict::anything) return all;
  return all - std::min(pool_.evictable().blocks_ahead_of(sequence.scope.tenant, sequence.priority), pool_.size() / 2);
}

std::size_t KvCache::missing_blocks(const CachedSequence& sequence) const {
  std::size_t missing = sequence.borrows_last_page_ ? layout_.page_blocks() : 0;
  if (lacks_state(sequence)) missing += layout_.state_blocks;
  for (std::size_t group = 0; group < layout_.groups.size(); ++group) {
    const int held = sequence.tables_.empty() ? 0 : static_cast<int>(sequence.tables_[group].pages.size());
    const int peak = layout_.groups[group].reach.peak_pages(sequence.end().value());
    missing += static_cast<std::size_t>(std::max(peak - held, 0)) * layout_.groups[group].blocks_per_page;
  }
  return missing;
}

std::size_t KvCache::blocks_for_next_token(const CachedSequence& sequence) const {
  const bool lacks_page = sequence.borrows_last_page_ || start_of_page(sequence.pages_) == sequence.computed_;
  return (lacks_page ? layout_.page_blocks() : 0) + (lacks_state(sequence) ? layout_.state_blocks : 0);
}

/// Calls `visit(page number, its id in path_)`, in order, until that gives false.
template <typename Visit>
void KvCache::for_each_needed_page(int group, TokenIndex at, const Visit& visit) const {
  const PageSpan span = layout_.groups[group].reach.pages_for(at);
  for (int page = 0; page < pages_before(at); ++page) {
    if (page == span.pinned) page = span.first;
    if (page == pages_before(at) || !visit(page, path_.nodes[page]->pages[group])) return;
  }
}

TokenIndex KvCache::replace_node(int page, TokenIndex limit) {
  const PrefixIndex::Node*& node = path_.nodes[page];
  const TokenIndex start = start_of_page(page);
  const PrefixIndex::Closest whole =
      index_.closest_whole_child(node->parent, node->tokens().first(end_of_part(page, limit) - start));
  if (whole.node != nullptr) node = whole.node;
  return start + whole.length;
}

TokenIndex KvCache::paged_point(TokenIndex limit) {
  TokenIndex point = limit;
  const int groups = static_cast<int>(layout_.groups.size());
  for (int group = 0, agreeing = 0; agreeing < groups;) {
    std::optional<int> missing;
    for_each_needed_page(group, point, [&](int page, std::optional<PageId> id) {
      if (!id) missing = page;
      return id.has_value();
    });
    // A missing page rules out every point after its end, since earlier points need earlier windows.
    if (missing) point = replace_node(*missing, point);
    agreeing = missing ? 0 : agreeing + 1;
    if (!missing) group = (group + 1) % groups;
  }
  return point;
}

KvCache::Match KvCache::match(const CachedSequence& sequence, TokenIndex limit) {
  const std::span<const TokenId> tokens = std::span(sequence.tokens).first(limit.value());
  index_.find(sequence.scope, tokens, path_);
  Match found;
  if (is_recurrent()) {
    checkpoint_ = usable_checkpoint(tokens);
    if (checkpoint_ != nullptr) found.end = checkpoint_->end();
  } else {
    found.end = paged_point(path_.end);
  }
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    for_each_needed_page(group, found.end, [&](int page, std::optional<PageId> id) {
      if (page < page_of(found.end) && pool_.has_claim(*id, ClaimKind::hold))
        found.held_blocks += pool_.blocks(*id).size();
      return true;
    });
  }
  return found;
}

void KvCache::attach(CachedSequence& sequence, TokenIndex limit) {
  release(sequence);
  const TokenIndex end = match(sequence, limit).end;
  sequence.tables_.resize(layout_.groups.size());
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    CachedSequence::Table& table = sequence.tables_[group];
    table.span = layout_.groups[group].reach.pages_for(end);
    for_each_needed_page(group, end, [&](int /*page*/, std::optional<PageId> id) {
      table.pages.emplace_back(pool_, *id);
      return true;
    });
  }
  sequence.computed_ = end;
  sequence.pages_ = pages_before(end);
  sequence.borrows_last_page_ = slot_of(end) != Slot(0);
  if (reuse_) {
    sequence.cursor_ = index_.enter(sequence.scope, page_of(end) > 0 ? path_.nodes[page_of(end) - 1] : nullptr);
  }

  // A sequence that finds its own pages again, after a pause, has reused nothing.
  if (path_.end > sequence.furthest_) {
    for (int page = pages_before(sequence.furthest_); page < pages_before(path_.end); ++page) {
      int& hits = path_.nodes[page]->hits;
      hits = std::min(hits + 1, Ranking::kMostHits);
    }
    sequence.fork_ = path_.end;
    sequence.points_.add_fork(path_.end);
  }
  if (checkpoint_ != nullptr) resume_from(sequence, *checkpoint_, std::max(path_.end, end) == limit);
  if (reuse_) sequence.points_.plan(sequence.chat, sequence.views, sequence.prompt_length, end, spacing_);
  if (!sequence.chat.messages.empty() && sequence.chat.messages.front() < end) {
    renew_windows(sequence, sequence.chat.messages.front());
  }
  sequence.reused_ += TokenRange{sequence.furthest_, std::min(end, TokenIndex(sequence.prompt_length))}.size();
  sequence.furthest_ = std::max(sequence.furthest_, end);
}

void KvCache::renew_windows(const CachedSequence& sequence, TokenIndex point) {
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    for_each_needed_page(group, point, [&](int page, std::optional<PageId> id) {
      if (id && !sequence.tables_[group].span.contains(page)) rank(sequence, *id, Penalty::none);
      return true;
    });
  }
}

void KvCache::catch_up(CachedSequence& sequence, TokenIndex limit) {
  if (sequence.cursor_.parent == nullptr || sequence.computed_ >= limit) return;
  // One look at the current page nearly always settles it, without a walk from the root.
  const TokenIndex start = start_of_page(page_of(sequence.computed_));
  const auto wanted = std::span(sequence.tokens).subspan(start.value(), limit - start);
  const TokenIndex known = start + index_.closest_child(sequence.cursor_.parent, wanted).length;
  if (known <= sequence.computed_ && !layout_.groups.empty()) return;
  if (match(sequence, limit).end <= sequence.computed_) return;
  sequence.live_state_.reset();  // Nobody will want to resume where it happened to stand.
  attach(sequence, limit);
}

void KvCache::forget(TenantId tenant) {
  offers_.forget(tenant);
  features_.forget(tenant);
  checkpoints_.forget(tenant);
  index_.forget(tenant);
}

int KvCache::grow(CachedSequence& sequence, int count, Evict evict) {
  // In this order, a sequence never holds a second state at the cost of the one page that it cannot do without.
  if (grow_pages(sequence, 1, evict) == 0 || !own_state(sequence, evict)) return 0;
  return grow_pages(sequence, count, evict);
}

int KvCache::grow_for_draft(CachedSequence& sequence, int count) {
  if (count == 0) return 0;
  std::size_t room =
      std::max(pool_.usage().free, std::min(available_blocks(sequence, Evict::sparingly), pool_.size() / kDraftShare));
  const TokenIndex first = sequence.computed_ + 1;
  for (int guess = 0; guess < count; ++guess) {
    const bool lacks_page = first + guess == start_of_page(sequence.pages_);
    const std::size_t blocks = (lacks_page ? layout_.page_blocks() : 0) + layout_.state_blocks;
    if (blocks > room) return guess;
    room -= blocks;
    if (lacks_page) add_page(sequence);
    // Recurrent state cannot be wound back, so the one before each guess is kept.
    if (is_recurrent()) sequence.saved_states_.push_back({first + guess, allocate(state_group())});
  }
  return count;
}

void KvCache::add_page(CachedSequence& sequence) {
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    sequence.tables_[group].pages.push_back(allocate(group));
  }
  ++sequence.pages_;
}

int KvCache::grow_pages(CachedSequence& sequence, int count, Evict evict) {
  const auto affordable = [&] { return available_blocks(sequence, evict) >= layout_.page_blocks(); };
  const int groups = static_cast<int>(layout_.groups.size());
  if (sequence.borrows_last_page_) {
    if (!affordable()) return 0;
    for (int group = 0; group < groups; ++group) {
      sequence.copy_sources_.push_back(std::exchange(sequence.tables_[group].pages.back(), allocate(group)));
    }
    sequence.borrows_last_page_ = false;
  }
  while (sequence.pages_ < pages_before(sequence.computed_ + count) && affordable()) add_page(sequence);
  return std::min(count, start_of_page(sequence.pages_) - sequence.computed_);
}

void KvCache::describe(CachedSequence& sequence, int count, Evict evict, Batch& batch, std::vector<PageLease>& leases) {
  batch.entries.push_back(
      {{sequence.computed_, sequence.computed_ + count}, batch.rows(), static_cast<int>(batch.tables.size())});
  for (const CachedSequence::Table& table : sequence.tables_) {
    batch.tables.push_back({table.span, batch.blocks.size()});
    for (const PageHold& hold : table.pages) {
      const std::span<const BlockId> blocks = pool_.blocks(hold.page());
      batch.blocks.insert(batch.blocks.end(), blocks.begin(), blocks.end());
      leases.emplace_back(pool_, hold.page());
    }
  }
  for (std::size_t group = 0; group < sequence.copy_sources_.size(); ++group) {
    const CachedSequence::Table& table = sequence.tables_[group];
    const PageId source = sequence.copy_sources_[group].page();
    const std::span<const BlockId> from = pool_.blocks(source);
    const std::span<const BlockId> to = pool_.blocks(table.at(page_of(sequence.computed_)));
    for (std::size_t block = 0; block < from.size(); ++block) batch.copies.push_back({from[block], to[block]});
    leases.emplace_back(pool_, source);
    rank(sequence, source, Penalty::none);
  }
  sequence.copy_sources_.clear();
  if (is_recurrent()) describe_runs(sequence, evict, batch, leases);
}

void KvCache::commit(CachedSequence& sequence, TokenIndex end) {
  const TokenIndex begin = std::exchange(sequence.computed_, end);
  sequence.furthest_ = std::max(sequence.furthest_, end);
  if (sequence.cursor_.parent != nullptr) {
    for (int page = page_of(begin); page < pages_before(end); ++page) publish(sequence, page);
    for (int page = page_of(begin); keeper_ && page < page_of(end); ++page) keep_whole_page(sequence, page);
  }
  if (is_recurrent()) commit_state(sequence);
  tell_keeper(sequence, true);
  for (int group = 0; group < std::ssize(layout_.groups); ++group) trim(sequence, group);
  bound_index();
}

void KvCache::publish(CachedSequence& sequence, int page) {
  page_ids_.clear();
  for (const CachedSequence::Table& table : sequence.tables_) {
    page_ids_.push_back(table.span.contains(page) ? std::optional(table.at(page)) : std::nullopt);
  }
  const int count = std::min(sequence.computed_ - start_of_page(page), kPageTokens);
  const PrefixIndex::Node* node = index_.record(
      sequence.cursor_, std::span(sequence.tokens).subspan(start_of_page(page).value(), count), page_ids_);

  // Where the index had the page already, the sequence changes over to that one, so that it is stored once.
  for (std::size_t group = 0; group < page_ids_.size(); ++group) {
    CachedSequence::Table& table = sequence.tables_[group];
    if (!page_ids_[group] || node->pages[group] == page_ids_[group]) continue;
    table.pages[table.span.place_of(page)] = {pool_, *node->pages[group]};
  }
}

void KvCache::trim(CachedSequence& sequence, int group) {
  const Reach& reach = layout_.groups[group].reach;
  CachedSequence::Table& table = sequence.tables_[group];
  const PageSpan old = std::exchange(table.span, reach.pages_for(sequence.computed_));
  if (old.first == table.span.first && old.pinned == table.span.pinned) return;

  // The next request is likely to resume where this prompt forked, or at its end. A template may rewrite the last few
  // tokens before either.
  const auto needed_near = [&](TokenIndex point, int page) {
    return page < pages_before(point) && reach.pages_for(std::max(point - kPageTokens, TokenIndex(0))).contains(page);
  };
  const auto penalty = [&](int page) {
    const auto needs_it = [&](TokenIndex point) { return needed_near(point, page); };
    if (needs_it(sequence.fork_) || needs_it(TokenIndex(sequence.prompt_length)) ||
        std::ranges::any_of(sequence.points_.likely(), needs_it)) {
      return Penalty::none;
    }
    const TokenIndex next = sequence.points_.after(start_of_page(page));
    return next <= sequence.computed_ && reach.pages_for(next).contains(page) ? penalty_at(sequence, next)
                                                                              : Penalty::behind_window;
  };
  int kept = 0;
  for (int place = 0; place < std::ssize(table.pages); ++place) {
    const int page = place < old.pinned ? place : place - old.pinned + old.first;
    if (table.span.contains(page)) {
      table.pages[kept++] = std::move(table.pages[place]);
    } else {
      rank(sequence, table.pages[place].page(), penalty(page));
    }
  }
  table.pages.erase(table.pages.begin() + kept, table.pages.end());
}

void KvCache::release(CachedSequence& sequence) {
  const auto is_new = [&](PageId page) { return index_.owner(page) != nullptr && !pool_.rank(page); };
  std::size_t new_blocks = 0;
  for (const CachedSequence::Table& table : sequence.tables_) {
    for (const PageHold& hold : table.pages) new_blocks += is_new(hold.page()) ? pool_.blocks(hold.page()).size() : 0;
  }
  checkpoint(sequence);
  ranking_.advance(new_blocks + std::exchange(sequence.checkpoint_blocks_, 0));
  const bool is_long = new_blocks > ranking_.one_off_blocks();

  for (const CachedSequence::Table& table : sequence.tables_) {
    for (const PageHold& hold : table.pages) {
      const bool one_off = is_long && is_new(hold.page()) && index_.owner(hold.page())->hits == 0;
      rank(sequence, hold.page(), one_off ? Penalty::one_off : Penalty::none);
    }
  }
  for (const PageHold& source : sequence.copy_sources_) rank(sequence, source.page(), Penalty::none);
  if (is_recurrent()) release_state(sequence, is_long);
  unlist(sequence);
  sequence.tables_.clear();
  sequence.copy_sources_.clear();
  sequence.borrows_last_page_ = false;
  sequence.pages_ = 0;
  sequence.computed_ = TokenIndex(0);
}

void KvCache::rank(const CachedSequence& sequence, PageId page, Penalty penalty) {
  const PrefixIndex::Node* node = index_.owner(page);
  if (node != nullptr) pool_.raise_rank(page, {sequence.priority, ranking_.score(node->hits, penalty), node->depth});
}

}  // namespace quire
