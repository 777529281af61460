#include "cache/tier_exchange.h"

namespace quire {

std::optional<Restore> TierExchange::begin_restore(CachedSequence& sequence, TokenIndex end, Evict evict) {
  // What there is comes first, so that making room for the rest cannot evict it.
  std::vector<SequencePages::Table>& tables = sequence.pages.tables_;
  PrefixIndex::Path path;
  index_.find(sequence.scope, sequence.tokens_before(end), path);
  std::vector<std::vector<std::optional<PageHold>>> found(tables.size());
  std::size_t lacking_blocks = states_.blocks();
  for (int group = 0; group < std::ssize(tables); ++group) {
    tables[group].span = sequence.span_in(layout_.groups[group]).pages_for(end);
    for (int page = 0; page < pages_before(end); ++page) {
      if (!tables[group].span.contains(page)) continue;
      const std::optional<PageId> id = page < page_of(path.end) ? path.nodes[page]->pages[group] : std::nullopt;
      found[group].push_back(id ? std::optional(PageHold(pool_, *id)) : std::nullopt);
      if (!id) lacking_blocks += pool_.blocks_per_page(group);
    }
    for (const PageHold& hold : tables[group].pages) allocator_.rank(sequence, hold.page());
    tables[group].pages.clear();
  }
  sequence.pages.borrows_last_page_ = false;
  StateCache::discard(sequence);
  if (allocator_.available_blocks(sequence, evict) < lacking_blocks) return std::nullopt;

  Restore restore;
  const auto add_part = [&](int group, TokenIndex part_end, PageId page) {
    restore.parts.push_back({group, part_end, pool_.ref(page)});
    restore.leases.emplace_back(pool_, page);
  };
  for (int page = 0; page < pages_before(end); ++page) {
    for (int group = 0; group < std::ssize(tables); ++group) {
      if (!tables[group].span.contains(page)) continue;
      std::optional<PageHold>& hold = found[group][tables[group].pages.size()];
      if (!hold) add_part(group, end_of_part(page, end), hold.emplace(allocator_.allocate(group)).page());
      tables[group].pages.push_back(*std::move(hold));
    }
  }
  sequence.pages.count_ = pages_before(end);
  if (states_.blocks() > 0) add_part(pool_.state_group(), end, states_.begin_restore(sequence));
  return restore;
}

bool TierExchange::end_restore(CachedSequence& sequence, TokenIndex end, TokenIndex filled) {
  SequencePages& pages = sequence.pages;
  const TokenIndex begin = sequence.computed();
  if (filled < end) {
    // Only layers that have dropped nothing can stand at an earlier point.
    const auto has_gap = [](const SequencePages::Table& table) { return table.span.first > table.span.pinned; };
    if (filled <= begin || states_.blocks() > 0 || std::ranges::any_of(pages.tables_, has_gap)) return false;
    for (std::size_t group = 0; group < pages.tables_.size(); ++group) {
      SequencePages::Table& table = pages.tables_[group];
      table.pages.erase(table.pages.begin() + pages_before(filled), table.pages.end());
      table.span = sequence.span_in(layout_.groups[group]).pages_for(filled);
    }
    pages.count_ = pages_before(filled);
  }
  pages.skip_to(filled, sequence.prompt_length);
  if (sequence.is_listed()) {
    pages.publish(index_, pool_, sequence.tokens, page_of(begin));
    sequence.plan_points(filled);
  }
  states_.commit(sequence);
  states_.checkpoint(sequence);
  return true;
}

OfferId TierExchange::offer(CachedSequence& sequence) {
  const TokenIndex end = sequence.computed();
  std::vector<StatePart> parts;
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    const SequencePages::Table& table = sequence.pages.tables()[group];
    for (int page = 0; page < pages_before(end); ++page) {
      if (table.span.contains(page)) parts.push_back({group, end_of_part(page, end), pool_.ref(table.at(page))});
    }
  }
  if (states_.blocks() > 0) parts.push_back({pool_.state_group(), end, pool_.ref(states_.freeze(sequence))});
  return offers_.add(sequence.scope.tenant, std::move(parts));
}

}  // namespace quire
