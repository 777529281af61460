#include "cache/kv_cache.h"

#include <algorithm>
#include <bit>

namespace quire {
namespace {

// A page's score is the time of its last use, plus credit, minus penalties. Time passes as the pool fills, so each of
// these is measured in pools.

/// For the first reuse, and again each time that the reuses double, up to `kMostHits`.
constexpr int kPoolsOfCredit = 2;
constexpr int kMostHits = 8;

/// A sequence that leaves more than this share of the pool in new pages is a long one-off.
constexpr int kOneOffShare = 4;
constexpr int kOneOffPenalty = 2;

/// For pages behind a window, unless a likely resume point needs them.
constexpr int kBehindWindowPenalty = 3;

/// Nodes without pages cost no blocks, so they have a limit of their own: this many beyond one for each block.
constexpr std::size_t kSpareIndexNodes = 1 << 16;

}  // namespace

KvCache::KvCache(KvLayout layout, std::size_t blocks, bool reuse)
    : layout_(std::move(layout)),
      reuse_(reuse),
      pool_(layout_, blocks),
      index_(pool_, static_cast<int>(layout_.groups.size())) {}

std::size_t KvCache::available_blocks(const CachedSequence& sequence, Evict evict) const {
  const std::size_t all = pool_.usage().free + pool_.usage().cached;
  if (evict == Evict::anything) return all;
  return all - std::min(pool_.evictable().blocks_ahead_of(sequence.scope.tenant, sequence.priority), pool_.size() / 2);
}

std::size_t KvCache::missing_blocks(const CachedSequence& sequence) const {
  std::size_t missing = sequence.borrows_last_page_ ? layout_.peak_blocks(1) : 0;
  for (std::size_t group = 0; group < layout_.groups.size(); ++group) {
    const int held = sequence.tables_.empty() ? 0 : static_cast<int>(sequence.tables_[group].pages.size());
    const int peak = layout_.groups[group].reach.peak_pages(sequence.end().value());
    missing += static_cast<std::size_t>(std::max(peak - held, 0)) * layout_.groups[group].blocks_per_page;
  }
  return missing;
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

TokenIndex KvCache::resume_point() const {
  TokenIndex point = path_.end;
  const int groups = static_cast<int>(layout_.groups.size());
  for (int group = 0, agreeing = 0; agreeing < groups;) {
    const TokenIndex tried = point;
    // A missing page rules out every point after its start, since earlier points need earlier windows.
    for_each_needed_page(group, tried, [&](int page, std::optional<PageId> id) {
      if (!id) point = start_of_page(page);
      return id.has_value();
    });
    agreeing = point == tried ? agreeing + 1 : 0;
    if (point == tried) group = (group + 1) % groups;
  }
  return point;
}

KvCache::Match KvCache::match(const CachedSequence& sequence, TokenIndex limit) {
  index_.find(sequence.scope, std::span(sequence.tokens).first(limit.value()), path_);
  Match found{.end = resume_point()};
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    for_each_needed_page(group, found.end, [&](int page, std::optional<PageId> id) {
      if (page < page_of(found.end) && pool_.is_held(*id)) found.held_blocks += pool_.blocks(*id).size();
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
      hits = std::min(hits + 1, kMostHits);
    }
    sequence.fork_ = path_.end;
  }
  sequence.reused_ += TokenRange{sequence.furthest_, std::min(end, TokenIndex(sequence.prompt_length))}.size();
  sequence.furthest_ = std::max(sequence.furthest_, end);
}

void KvCache::catch_up(CachedSequence& sequence, TokenIndex limit) {
  if (sequence.cursor_.parent == nullptr || sequence.computed_ >= limit) return;
  // One look at the current page nearly always settles it, without a walk from the root.
  const TokenIndex start = start_of_page(page_of(sequence.computed_));
  const auto wanted = std::span(sequence.tokens).subspan(start.value(), limit - start);
  if (start + index_.closest_child(sequence.cursor_.parent, wanted).length <= sequence.computed_) return;
  if (match(sequence, limit).end > sequence.computed_) attach(sequence, limit);
}

bool KvCache::evict_one() {
  const std::optional<PageId> victim = pool_.evictable().victim();
  if (!victim) return false;
  evicted_blocks_ += pool_.blocks(*victim).size();
  index_.evict(*victim);
  return true;
}

PageHold KvCache::allocate(int group) {
  while (std::cmp_less(pool_.usage().free, layout_.groups[group].blocks_per_page) && evict_one()) {
  }
  return pool_.allocate(group);
}

int KvCache::grow(CachedSequence& sequence, int count, Evict evict) {
  const auto affordable = [&] { return available_blocks(sequence, evict) >= layout_.peak_blocks(1); };
  const int groups = static_cast<int>(layout_.groups.size());
  if (sequence.borrows_last_page_) {
    if (!affordable()) return 0;
    for (int group = 0; group < groups; ++group) {
      sequence.copy_sources_.push_back(std::exchange(sequence.tables_[group].pages.back(), allocate(group)));
    }
    sequence.borrows_last_page_ = false;
  }
  for (; sequence.pages_ < pages_before(sequence.computed_ + count) && affordable(); ++sequence.pages_) {
    for (int group = 0; group < groups; ++group) sequence.tables_[group].pages.push_back(allocate(group));
  }
  return std::min(count, start_of_page(sequence.pages_) - sequence.computed_);
}

void KvCache::describe(CachedSequence& sequence, Batch& batch, std::vector<PageLease>& leases) {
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
    const std::span<const BlockId> to =
        pool_.blocks(table.pages[table.span.place_of(page_of(sequence.computed_))].page());
    for (std::size_t block = 0; block < from.size(); ++block) batch.copies.push_back({from[block], to[block]});
    leases.emplace_back(pool_, source);
    rank(sequence, source, 0);
  }
  sequence.copy_sources_.clear();
}

void KvCache::commit(CachedSequence& sequence, TokenIndex end) {
  const TokenIndex begin = std::exchange(sequence.computed_, end);
  sequence.furthest_ = std::max(sequence.furthest_, end);
  if (sequence.cursor_.parent != nullptr) {
    for (int page = page_of(begin); page < pages_before(end); ++page) publish(sequence, page);
  }
  for (int group = 0; group < std::ssize(layout_.groups); ++group) trim(sequence, group);
  while (index_.size() > pool_.size() + kSpareIndexNodes && evict_one()) {
  }
}

void KvCache::publish(CachedSequence& sequence, int page) {
  page_ids_.clear();
  for (const CachedSequence::Table& table : sequence.tables_) {
    page_ids_.push_back(table.pages[table.span.place_of(page)].page());
  }
  const int count = std::min(sequence.computed_ - start_of_page(page), kPageTokens);
  const PrefixIndex::Node* node = index_.record(
      sequence.cursor_, std::span(sequence.tokens).subspan(start_of_page(page).value(), count), page_ids_);

  // Where the index had the page already, the sequence changes over to that one, so that it is stored once.
  for (std::size_t group = 0; group < page_ids_.size(); ++group) {
    CachedSequence::Table& table = sequence.tables_[group];
    if (node->pages[group] != page_ids_[group]) table.pages[table.span.place_of(page)] = {pool_, *node->pages[group]};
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
  int kept = 0;
  for (int place = 0; place < std::ssize(table.pages); ++place) {
    const int page = place < old.pinned ? place : place - old.pinned + old.first;
    if (table.span.contains(page)) {
      table.pages[kept++] = std::move(table.pages[place]);
    } else {
      const bool likely = needed_near(sequence.fork_, page) || needed_near(TokenIndex(sequence.prompt_length), page);
      rank(sequence, table.pages[place].page(), likely ? 0 : kBehindWindowPenalty);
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
  const std::size_t one_off_blocks = pool_.size() / kOneOffShare;
  now_ += 1 + std::min(new_blocks, one_off_blocks);

  for (const CachedSequence::Table& table : sequence.tables_) {
    for (const PageHold& hold : table.pages) {
      const bool one_off = new_blocks > one_off_blocks && is_new(hold.page()) && index_.owner(hold.page())->hits == 0;
      rank(sequence, hold.page(), one_off ? kOneOffPenalty : 0);
    }
  }
  for (const PageHold& source : sequence.copy_sources_) rank(sequence, source.page(), 0);
  unlist(sequence);
  sequence.tables_.clear();
  sequence.copy_sources_.clear();
  sequence.borrows_last_page_ = false;
  sequence.pages_ = 0;
  sequence.computed_ = TokenIndex(0);
}

void KvCache::rank(const CachedSequence& sequence, PageId page, int penalty) {
  const PrefixIndex::Node* node = index_.owner(page);
  if (node == nullptr) return;
  const int credit = kPoolsOfCredit * static_cast<int>(std::bit_width(static_cast<unsigned>(node->hits)));
  const std::int64_t score = now_ + (credit - penalty) * static_cast<std::int64_t>(pool_.size());
  pool_.raise_rank(page, {sequence.priority, score, node->depth});
}

}  // namespace quire
