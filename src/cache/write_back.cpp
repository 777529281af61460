#include "cache/write_back.h"

namespace quire {

std::optional<PageLease> WriteBack::lease(PageRef page) {
  return pool_.is_good(page) ? std::optional(PageLease(pool_, page.id)) : std::nullopt;
}

void WriteBack::add(int group, TokenIndex end, PageId page) {
  if (handler_) parts_.push_back({group, end, pool_.ref(page)});
}

/// Parts of a page wait until it is full, or its sequence has stopped, since until then steps write to it.
void WriteBack::add_full_pages(const CachedSequence& sequence, int first) {
  for (int page = first; handler_ && page < page_of(sequence.computed()); ++page) {
    for (int group = 0; group < std::ssize(layout_.groups); ++group) {
      if (serves_point(sequence, group, page)) add(group, end_of_page(page), sequence.pages.tables()[group].at(page));
    }
    add_partial_pages(sequence, page);
  }
}

void WriteBack::flush(const CachedSequence& sequence, bool fresh) {
  if (!parts_.empty()) handler_(sequence, parts_, fresh);
  parts_.clear();
}

void WriteBack::finish(const CachedSequence& sequence) {
  if (!handler_ || !sequence.is_listed()) return;
  const int last = page_of(sequence.computed());
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    const SequencePages::Table& table = sequence.pages.tables()[group];
    for (int page = std::max(table.span.first, page_of(sequence.points.from())); page < last; ++page) {
      if (!serves_point(sequence, group, page)) add(group, end_of_page(page), table.at(page));
    }
  }
  add_partial_pages(sequence, last);
  flush(sequence);
  add_used_parts(sequence);
  flush(sequence, false);
}

bool WriteBack::serves_point(const CachedSequence& sequence, int group, int page) const {
  // Reuse from a tier may end at the start of a point's page, so the window before that counts too.
  const auto needs_it = [&](TokenIndex point) {
    return point > start_of_page(page) &&
           sequence.span_in(layout_.groups[group]).pages_for(start_of_page(page_of(point))).contains(page);
  };
  return needs_it(sequence.points.after(start_of_page(page))) || needs_it(TokenIndex(sequence.prompt_length - 1)) ||
         std::ranges::any_of(sequence.points.likely(), needs_it);
}

void WriteBack::add_partial_pages(const CachedSequence& sequence, int page) {
  const TokenIndex first = std::max(start_of_page(page), sequence.points.from()) + 1;
  const TokenIndex last = std::min(end_of_page(page) - 1, sequence.computed());
  for (TokenIndex point = first; point <= last; point = point + 1) {
    const bool is_point =
        layout_.state_blocks > 0 ? sequence.points.contains(point) : point.value() == sequence.prompt_length - 1;
    if (!is_point && point != sequence.computed()) continue;
    for (int group = 0; group < std::ssize(layout_.groups); ++group) {
      add(group, point, sequence.pages.tables()[group].at(page));
    }
  }
}

/// A prefix that is always found in memory would otherwise be the first that a tier drops.
void WriteBack::add_used_parts(const CachedSequence& sequence) {
  const std::span<const TokenId> tokens = sequence.tokens_before(sequence.computed());
  PrefixIndex::Path path;
  index_.find(sequence.scope, tokens, path);
  const auto add_page = [&](int group, TokenIndex end) {
    if (end > path.end) return;
    if (const std::optional<PageId> id = path.nodes[pages_before(end) - 1]->pages[group]) add(group, end, *id);
  };
  const auto add_point = [&](TokenIndex point) {
    for (int group = 0; group < std::ssize(layout_.groups) && slot_of(point) != Slot(0); ++group)
      add_page(group, point);
  };
  for (int page = 0; page < page_of(sequence.computed()); ++page) {
    for (int group = 0; group < std::ssize(layout_.groups); ++group) {
      const bool is_needed = sequence.pages.tables()[group].span.contains(page) || serves_point(sequence, group, page);
      if (is_needed) add_page(group, end_of_page(page));
    }
  }
  if (layout_.state_blocks == 0) return add_point(TokenIndex(sequence.prompt_length - 1));
  for (const auto* found = checkpoints_.latest(sequence.pages.node(), tokens); found != nullptr;
       found = checkpoints_.latest(found->parent, sequence.tokens_before(found->end() - 1))) {
    add_point(found->end());
    add(pool_.state_group(), found->end(), found->state);
  }
}

}  // namespace quire
