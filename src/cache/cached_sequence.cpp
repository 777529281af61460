#include "cache/cached_sequence.h"

namespace quire {

void SequencePages::publish(PrefixIndex& index, PagePool& pool, std::span<const TokenId> tokens, int first) {
  for (int page = first; page < pages_before(computed_); ++page) {
    published_.clear();
    for (const Table& table : tables_) {
      published_.push_back(table.span.contains(page) ? std::optional(table.at(page)) : std::nullopt);
    }
    const TokenIndex start = start_of_page(page);
    const PrefixIndex::Node* node =
        index.record(cursor_, tokens.subspan(start.value(), end_of_part(page, computed_) - start), published_);
    for (std::size_t group = 0; group < tables_.size(); ++group) {
      if (!published_[group] || node->pages[group] == published_[group]) continue;
      Table& table = tables_[group];
      table.pages[table.span.place_of(page)] = {pool, *node->pages[group]};
      table.first_unsent = std::min(table.first_unsent, page);
    }
  }
}

std::span<const TileSpan> CachedSequence::tiles_in(TokenRange range) const {
  const auto first = std::ranges::partition_point(tiles, [&](auto& tile) { return tile.tokens.end <= range.begin; });
  return {first, std::partition_point(first, tiles.end(), [&](auto& tile) { return tile.tokens.begin < range.end; })};
}

void CachedSequence::list_pages(std::vector<PageId>& list) const {
  for (const SequencePages::Table& table : pages.tables()) {
    for (const PageHold& hold : table.pages) list.push_back(hold.page());
  }
  if (state.borrowed_) list.push_back(state.borrowed_->page());
  if (state.live_) list.push_back(state.live_->page());
  if (state.second_) list.push_back(state.second_->page());
}

void CachedSequence::expect_fork(TokenIndex point) {
  if (point <= computed()) return;
  points.add_fork(point);
  plan_points(points.from());
}

}  // namespace quire
