#pragma once

#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "backend/capacity.h"

namespace quire::testing {

/// Stands in for the cache. It gives blocks out from the pool's end, so that they are out of order, and never takes one
/// back. Each call adds its edits to a batch.
class TableEditor {
 public:
  TableEditor(const KvLayout& layout, const Capacity& capacity)
      : layout_(layout),
        tables_(capacity.page_tables(layout)),
        next_word_(tables_.first_list),
        free_blocks_(static_cast<int>(capacity.pool_blocks)) {}

  const PageTableLayout& tables() const { return tables_; }

  BlockList add_list(Batch& batch, int blocks) {
    const BlockList list(next_word_);
    for (int block = 0; block < blocks; ++block) batch.edits.push_back({next_word_++, --free_blocks_});
    return list;
  }

  /// Puts the pages of some tokens into a slot's tables: those of `owner`, which are made if it has none yet.
  void map_pages(Batch& batch, SequenceSlot slot, TokenRange tokens, SequenceSlot owner) {
    for (int group = 0; group < std::ssize(layout_.groups); ++group) {
      for (int page = page_of(tokens.begin); page < pages_before(tokens.end); ++page) {
        const auto [list, is_new] = lists_.try_emplace({owner, group, page});
        if (is_new) list->second = add_list(batch, layout_.groups[group].blocks_per_page);
        const TableEdit edit{tables_.word_of(slot, group, page), list->second.value()};
        if (std::exchange(words_[edit.word], edit.value) != edit.value) batch.edits.push_back(edit);
      }
    }
  }

  /// Adds an entry with its pages and its recurrent state. The token at each index is that index.
  void add_entry(Batch& batch, SequenceSlot slot, int first, int count) {
    BatchEntry entry{{TokenIndex(first), TokenIndex(first + count)}, batch.rows(), slot};
    for (int row = 0; row < count; ++row) batch.tokens.push_back(first + row);
    map_pages(batch, slot, entry.tokens, slot);
    if (layout_.state_blocks > 0) {
      const auto [state, is_new] = states_.try_emplace(slot);
      if (is_new) state->second = add_list(batch, layout_.state_blocks);
      entry.first_run = static_cast<int>(batch.runs.size());
      entry.runs = 1;
      batch.runs.push_back(
          {entry.first_row, count, first == 0 ? std::nullopt : std::optional(state->second), state->second});
    }
    batch.entries.push_back(entry);
  }

 private:
  KvLayout layout_;
  PageTableLayout tables_;
  int next_word_;
  int free_blocks_;
  std::map<std::tuple<SequenceSlot, int, int>, BlockList> lists_;
  std::map<SequenceSlot, BlockList> states_;
  std::map<int, int> words_;
};

}  // namespace quire::testing
