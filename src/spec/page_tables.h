#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/memory.h"
#include "spec/kv_layout.h"

// The page tables stay on the device, as one array of 32-bit words, and a step sends only its edits to them. The array
// has two parts. Each sequence slot has a table for each group, whose entries are block lists. Behind the tables lie
// those lists: each page's block ids, one after another. So a page that many sequences share is sent once.

namespace quire {

/// A running sequence's place in all that stays on the device: the page tables, its last token and its sampler's state.
using SequenceSlot = Index<struct SequenceSlotTag>;

/// The word at which a page's block ids start. A recurrent state and a page of features are pages too.
using BlockList = Index<struct BlockListTag>;

struct TableEdit {
  std::int32_t word = 0;
  std::int32_t value = 0;
};

/// Where everything lies in the array.
struct PageTableLayout {
  /// One group's table in each slot. Its pinned pages come first. The others share a ring that holds all that one step
  /// can read or write, so the table of a window does not grow with its sequence.
  struct Table {
    int first = 0;  ///< Counted from the slot's first word.
    int pinned = 0;
    int ring = 1;  ///< A power of two.
  };

  struct Limits {
    std::size_t pool_blocks = 0;
    int sequences = 0;  ///< Running at once.
    int context = 0;    ///< Tokens of a sequence.
    int rows = 0;       ///< Tokens in a step.
  };

  std::vector<Table> tables;  ///< [groups, and then a draft's]
  int slot_words = 0;
  int first_list = 0;  ///< The word after the last slot's tables.
  std::size_t words = 0;
  std::size_t most_edits = 0;  ///< In one step.

  static PageTableLayout plan(const KvLayout& layout, const Limits& limits);

  int word_of(SequenceSlot slot, int group, int page) const {
    const Table& table = tables[group];
    const int place = page < table.pinned ? page : table.pinned + (page & (table.ring - 1));
    return slot.value() * slot_words + table.first + place;
  }
};

/// The array, for a device that works in the host's memory. Words that were never edited take none of it.
class PageTables {
 public:
  explicit PageTables(PageTableLayout layout)
      : layout_(std::move(layout)), words_(Mapping::anonymous(sizeof(std::int32_t) * layout_.words)) {}

  void apply(std::span<const TableEdit> edits) {
    for (const auto [word, value] : edits) words_.as<std::int32_t>()[word] = value;
  }

  BlockList page(SequenceSlot slot, int group, int page) const {
    return BlockList(read(layout_.word_of(slot, group, page)));
  }

  BlockId block(BlockList list, int index) const { return BlockId(read(list.value() + index)); }

 private:
  std::int32_t read(int word) const { return words_.as<std::int32_t>()[word]; }

  PageTableLayout layout_;
  Mapping words_;
};

}  // namespace quire
