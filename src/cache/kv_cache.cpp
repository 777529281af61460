#include "cache/kv_cache.h"

#include "base/error.h"

namespace quire {

KvCache::KvCache(KvLayout layout, const PageTableLayout::Limits& limits, bool reuse, int feature_page_blocks)
    : layout_(std::move(layout)),
      reuse_(reuse),
      spacing_(PointSpacing::of(layout_)),
      table_layout_(PageTableLayout::plan(layout_, limits)),
      pool_(layout_, limits.pool_blocks, feature_page_blocks, BlockList(table_layout_.first_list)) {}

std::size_t KvCache::missing_blocks(const CachedSequence& sequence) const {
  const SequencePages& pages = sequence.pages;
  std::size_t missing = (pages.borrows_last_page_ ? layout_.page_blocks() : 0) + states_.missing_blocks(sequence);
  int chunk = 1;
  for (const TileSpan& tile : sequence.tiles_in({sequence.computed(), sequence.end()})) {
    chunk = std::max(chunk, horizon(sequence, tile.tokens.begin) - tile.tokens.begin);
  }
  for (std::size_t group = 0; group < layout_.groups.size(); ++group) {
    const int held = pages.tables_.empty() ? 0 : static_cast<int>(pages.tables_[group].pages.size());
    const int peak = sequence.span_in(layout_.groups[group]).peak_pages(sequence.end().value(), chunk);
    missing += static_cast<std::size_t>(std::max(peak - held, 0)) * layout_.groups[group].blocks_per_page;
  }
  return missing;
}

TokenIndex KvCache::horizon(const CachedSequence& sequence, TokenIndex token) const {
  if (layout_.has_whole_texts) return sequence.end();
  const std::span<const TileSpan> tiles = sequence.tiles_in({token, token + 1});
  return tiles.empty() || !layout_.is_bidirectional() ? token + 1 : tiles.front().tokens.end;
}

TokenIndex KvCache::shareable_end(const CachedSequence& one, const CachedSequence& other) const {
  if (one.scope == other.scope) return TokenIndex(kUnlimited);
  CacheScope alike = other.scope;
  alike.keep = one.scope.keep;
  return one.scope == alike ? start_of_page(layout_.branch_page()) : TokenIndex(0);
}

std::size_t KvCache::blocks_for_least_chunk(const CachedSequence& sequence) const {
  const SequencePages& pages = sequence.pages;
  const int new_pages = std::max(pages_before(horizon(sequence, sequence.scheduled())) - pages.count_, 0);
  return (new_pages + (pages.borrows_last_page_ ? 1 : 0)) * layout_.page_blocks() + states_.missing_blocks(sequence);
}

/// Calls `visit(page number, its id in path_)`, in order, until that gives false.
template <typename Visit>
void KvCache::for_each_needed_page(int group, TokenIndex at, const Visit& visit) const {
  const PageSpan span = layout_.groups[group].attention_span.with_keep(keep_).pages_for(at);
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

KvCache::Match KvCache::match(const CachedSequence& sequence, TokenIndex limit) {
  const std::span<const TokenId> tokens = sequence.tokens_before(limit);
  index_.find(sequence.scope, tokens, path_);
  keep_ = sequence.scope.keep;
  Match found;
  if (states_.blocks() > 0) {
    checkpoint_ = usable_checkpoint(tokens);
    if (checkpoint_ != nullptr) found.end = checkpoint_->end();
  } else {
    found.end = paged_point(path_.end);
  }
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    for_each_needed_page(group, found.end, [&](int page, std::optional<PageId> id) {
      if (page < page_of(found.end) && pool_.is_kept(*id)) found.held_blocks += pool_.blocks(*id).size();
      return true;
    });
  }
  return found;
}

void KvCache::attach(CachedSequence& sequence, TokenIndex limit) {
  release(sequence);
  SequencePages& pages = sequence.pages;
  if (states_.blocks() > 0 && pages.furthest_ == TokenIndex(0)) {
    match(sequence, limit);
    pages.matched_ = paged_point(path_.end);
  }
  const TokenIndex end = match(sequence, limit).end;
  pages.tables_.resize(layout_.groups.size());
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    pages.tables_[group].span = sequence.span_in(layout_.groups[group]).pages_for(end);
    for_each_needed_page(group, end, [&](int /*page*/, std::optional<PageId> id) {
      pages.tables_[group].pages.emplace_back(pool_, *id);
      return true;
    });
  }
  pages.count_ = pages_before(end);
  pages.borrows_last_page_ = slot_of(end) != Slot(0);
  if (reuse_) pages.cursor_ = index_.enter(sequence.scope, page_of(end) > 0 ? path_.nodes[page_of(end) - 1] : nullptr);

  // A sequence that finds its own pages again, after a preemption, has reused nothing.
  if (path_.end > pages.furthest_) {
    for (int page = pages_before(pages.furthest_); page < pages_before(path_.end); ++page) {
      int& hits = path_.nodes[page]->hits;
      hits = std::min(hits + 1, Ranking::kMostHits);
    }
    pages.fork_ = path_.end;
    sequence.points.add_fork(path_.end);
  }
  if (checkpoint_ != nullptr) resume_from_checkpoint(sequence, limit);
  sequence.points.set_spacing(spacing_);
  if (reuse_) sequence.plan_points(end);
  if (!sequence.chat.messages.empty() && sequence.chat.messages.front() < end) {
    renew_windows(sequence, sequence.chat.messages.front());
  }
  pages.skip_to(end, sequence.prompt_length);
}

void KvCache::resume_from_checkpoint(CachedSequence& sequence, TokenIndex limit) {
  using enum StateCache::Reuse;
  const TokenIndex end = checkpoint_->end();
  if (end <= sequence.pages.furthest_) return states_.resume(sequence, *checkpoint_, own);
  states_.resume(sequence, *checkpoint_, std::max(path_.end, end) == limit ? repeat : branch);

  // The conversations that branch here each have a copy of the partial page, so none counts all of the reuses.
  if (checkpoint_->count > 0 && !layout_.groups.empty()) {
    int& hits = path_.nodes[page_of(end)]->hits;
    hits = std::max(hits, checkpoint_->branches);
  }
}

void KvCache::renew_windows(const CachedSequence& sequence, TokenIndex point) {
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    for_each_needed_page(group, point, [&](int page, std::optional<PageId> id) {
      if (id && !sequence.pages.tables_[group].span.contains(page)) allocator_.rank(sequence, *id);
      return true;
    });
  }
}

void KvCache::catch_up(CachedSequence& sequence, TokenIndex limit) {
  if (!sequence.is_listed() || sequence.computed() >= limit) return;
  // One look at the current page nearly always settles it, without a walk from the root.
  const TokenIndex start = start_of_page(page_of(sequence.computed()));
  const auto wanted = std::span(sequence.tokens).subspan(start.value(), limit - start);
  const TokenIndex known = start + index_.closest_child(sequence.pages.node(), wanted).length;
  if (known <= sequence.computed() && !layout_.groups.empty()) return;
  if (match(sequence, limit).end <= sequence.computed()) return;
  StateCache::discard(sequence);  // Nobody will want to resume where it happened to stand.
  attach(sequence, limit);
}

bool KvCache::pin(CachedSequence& sequence) {
  states_.checkpoint(sequence);
  return pins_.add(sequence);
}

void KvCache::forget(TenantId tenant) {
  pins_.forget(tenant);
  offers_.forget(tenant);
  draft_pages_.forget(tenant);
  feature_index_.forget(tenant);
  checkpoints_.forget(tenant);
  index_.forget(tenant);
}

int KvCache::grow(CachedSequence& sequence, int count, Evict evict) {
  // In this order, a sequence never holds a second state at the cost of the one page that it cannot do without.
  if (grow_pages(sequence, 1, evict) == 0 || !states_.reserve(sequence, evict)) return 0;
  return grow_pages(sequence, count, evict);
}

int KvCache::grow_for_draft(CachedSequence& sequence, int count) {
  if (count == 0) return 0;
  std::size_t room = allocator_.spare_blocks(sequence);
  for (int drafted = 0; drafted < count; ++drafted) {
    const TokenIndex index = sequence.computed() + 1 + drafted;
    const bool lacks_page = index == start_of_page(sequence.pages.count_);
    const std::size_t blocks = (lacks_page ? layout_.page_blocks() : 0) + states_.blocks();
    if (blocks > room) return drafted;
    room -= blocks;
    if (lacks_page) add_page(sequence.pages);
    states_.reserve_snapshot(sequence, index);
  }
  return count;
}

void KvCache::add_page(SequencePages& pages) {
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    pages.tables_[group].pages.push_back(allocator_.allocate(group));
  }
  ++pages.count_;
}

int KvCache::grow_pages(CachedSequence& sequence, int count, Evict evict) {
  SequencePages& pages = sequence.pages;
  const auto affordable = [&] { return allocator_.available_blocks(sequence, evict) >= layout_.page_blocks(); };
  if (pages.borrows_last_page_) {
    if (!affordable()) return 0;
    for (int group = 0; group < std::ssize(layout_.groups); ++group) {
      pages.copy_sources_.push_back(std::exchange(pages.tables_[group].pages.back(), allocator_.allocate(group)));
    }
    pages.borrows_last_page_ = false;
  }
  while (pages.count_ < pages_before(sequence.scheduled() + count) && affordable()) add_page(pages);
  return std::min(count, start_of_page(pages.count_) - sequence.scheduled());
}

void KvCache::describe(CachedSequence& sequence, int count, Evict evict, Batch& batch) {
  SequencePages& pages = sequence.pages;
  const TokenRange tokens{sequence.scheduled(), sequence.scheduled() + count};
  batch.entries.push_back(
      {.tokens = tokens, .first_row = batch.rows(), .slot = sequence.slot, .keep = sequence.scope.keep});
  for (int group = 0; group < std::ssize(layout_.groups); ++group) send_table(sequence, group, tokens, batch.edits);
  for (std::size_t group = 0; group < pages.copy_sources_.size(); ++group) {
    const PageId source = pages.copy_sources_[group].page();
    const std::span<const BlockId> from = pool_.blocks(source);
    const std::span<const BlockId> to = pool_.blocks(pages.tables_[group].at(page_of(pages.computed_)));
    for (std::size_t block = 0; block < from.size(); ++block) batch.copies.push_back({from[block], to[block]});
    allocator_.rank(sequence, source);
  }
  pages.copy_sources_.clear();
  states_.describe(sequence, evict, batch);
  if (layout_.is_bidirectional()) {
    for (int row = 0; row < count; ++row) batch.horizons.push_back(horizon(sequence, tokens.begin + row));
    check(batch.horizons.back() == tokens.end, "a step computes all that its rows see");
  }
  pages.scheduled_ = tokens.end;
  ++pages.steps_in_flight_;
}

/// Only the pages that these tokens can see, since others may share their words of the ring.
void KvCache::send_table(CachedSequence& sequence, int group, TokenRange tokens, std::vector<TableEdit>& edits) {
  SequencePages::Table& table = sequence.pages.tables_[group];
  const PageSpan seen = sequence.span_in(layout_.groups[group]).pages_for(tokens.begin);
  for (int& page = table.first_unsent; page < pages_before(tokens.end); ++page) {
    if (!seen.contains(page)) page = seen.first;
    const BlockList list = pool_.send(table.at(page), edits);
    edits.push_back({table_layout_.word_of(sequence.slot, group, page), list.value()});
  }
}

void KvCache::commit(CachedSequence& sequence, TokenIndex end) {
  SequencePages& pages = sequence.pages;
  const int first = page_of(std::exchange(pages.computed_, end));
  pages.furthest_ = std::max(pages.furthest_, end);
  --pages.steps_in_flight_;
  if (sequence.is_listed()) {
    pages.publish(index_, pool_, sequence.tokens, first);
    write_back_.add_full_pages(sequence, first);
  }
  states_.commit(sequence);
  write_back_.flush(sequence);
  for (int group = 0; group < std::ssize(layout_.groups); ++group) trim(sequence, group);
  allocator_.bound_index();
}

void KvCache::trim(CachedSequence& sequence, int group) {
  const AttentionSpan attention_span = sequence.span_in(layout_.groups[group]);
  SequencePages::Table& table = sequence.pages.tables_[group];
  const PageSpan old = std::exchange(table.span, attention_span.pages_for(sequence.computed()));
  if (old.first == table.span.first && old.pinned == table.span.pinned) return;

  // The next request is likely to resume where this prompt forked, or at its end. A template may rewrite the last few
  // tokens before either.
  const auto needed_near = [&](TokenIndex point, int page) {
    return page < pages_before(point) &&
           attention_span.pages_for(std::max(point - kPageTokens, TokenIndex(0))).contains(page);
  };
  const auto penalty = [&](int page) {
    const auto needs_it = [&](TokenIndex point) { return needed_near(point, page); };
    if (needs_it(sequence.pages.fork_) || needs_it(TokenIndex(sequence.prompt_length)) ||
        std::ranges::any_of(sequence.points.likely(), needs_it)) {
      return Penalty::none;
    }
    const TokenIndex next = sequence.points.after(start_of_page(page));
    return next <= sequence.computed() && attention_span.pages_for(next).contains(page)
               ? allocator_.penalty_at(sequence, next)
               : Penalty::behind_window;
  };
  int kept = 0;
  for (int place = 0; place < std::ssize(table.pages); ++place) {
    const int page = place < old.pinned ? place : place - old.pinned + old.first;
    if (table.span.contains(page)) {
      table.pages[kept++] = std::move(table.pages[place]);
    } else {
      allocator_.rank(sequence, table.pages[place].page(), penalty(page));
    }
  }
  table.pages.erase(table.pages.begin() + kept, table.pages.end());
}

void KvCache::release(CachedSequence& sequence) {
  SequencePages& pages = sequence.pages;
  const auto is_new = [&](PageId page) { return index_.owner(page) != nullptr && !pool_.rank(page); };
  std::size_t new_blocks = 0;
  for (const SequencePages::Table& table : pages.tables_) {
    for (const PageHold& hold : table.pages) new_blocks += is_new(hold.page()) ? pool_.blocks(hold.page()).size() : 0;
  }
  states_.checkpoint(sequence);
  allocator_.ranking().advance(new_blocks + StateCache::take_new_blocks(sequence));
  const bool is_long = new_blocks > allocator_.ranking().one_off_blocks();

  for (const SequencePages::Table& table : pages.tables_) {
    for (const PageHold& hold : table.pages) {
      const bool one_off = is_long && is_new(hold.page()) && index_.owner(hold.page())->hits == 0;
      allocator_.rank(sequence, hold.page(), one_off ? Penalty::one_off : Penalty::none);
    }
  }
  for (const PageHold& source : pages.copy_sources_) allocator_.rank(sequence, source.page());
  states_.release(sequence, is_long);
  drafts_.release(sequence);
  if (sequence.is_listed() && sequence.computed() > TokenIndex(0)) pages.last_node()->ended_by = sequence.id;
  unlist(sequence);
  pages.tables_.clear();
  pages.copy_sources_.clear();
  pages.borrows_last_page_ = false;
  pages.count_ = 0;
  pages.steps_in_flight_ = 0;
  pages.computed_ = TokenIndex(0);
}

}  // namespace quire
