#include "spec/page_tables.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"

namespace quire {

PageTableLayout PageTableLayout::plan(const KvLayout& layout, const Limits& limits) {
  PageTableLayout planned;
  const std::vector<KvGroup> groups = layout.joined().groups;
  for (const KvGroup& group : groups) {
    const int all = pages_before(TokenIndex(limits.context));
    const int in_step =
        std::min(all, group.attention_span.peak_pages(limits.context) + divide_up(limits.rows, kPageTokens));
    const KvBound& bound = group.attention_span.bound;
    const Table table{.first = planned.slot_words,
                      .pinned = std::min(all, pages_before(TokenIndex(std::max(bound.keep, bound.most_kept)))),
                      .ring = static_cast<int>(std::bit_ceil(static_cast<unsigned>(in_step)))};
    planned.tables.push_back(table);
    planned.slot_words += table.pinned + table.ring;
  }
  const std::size_t table_words = static_cast<std::size_t>(limits.sequences) * planned.slot_words;
  // A list's words serve pages of one kind only: those of a group, recurrent states, features, or a draft's
  // recurrent states. Each kind may fill the pool in its turn.
  planned.words = table_words + (groups.size() + (layout.draft.state_blocks > 0 ? 3 : 2)) * limits.pool_blocks;
  if (!std::in_range<std::int32_t>(planned.words)) {
    fail(ErrorKind::bad_setting,
         "the page tables for {} sequences of {} tokens are too large; lower --max-num-seqs or --max-context",
         limits.sequences, limits.context);
  }
  planned.first_list = static_cast<int>(table_words);
  planned.most_edits = table_words + limits.pool_blocks;
  return planned;
}

}  // namespace quire
