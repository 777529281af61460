#include "cache/pins.h"

#include <algorithm>

namespace quire {

std::size_t Pins::blocks_for(const KvLayout& layout, int tokens) {
  std::size_t blocks = layout.state_blocks;
  for (const KvGroup& group : layout.groups) {
    const int pages = group.attention_span.peak_pages(tokens, kPageTokens + 1);
    blocks += static_cast<std::size_t>(pages) * group.blocks_per_page;
  }
  return std::max<std::size_t>(blocks, pages_before(TokenIndex(tokens)));
}

bool Pins::add(const CachedSequence& sequence) {
  if (!sequence.is_listed()) return false;
  const TokenIndex end = sequence.computed();
  Pin pin{sequence.pages.last_node()};
  if (layout_.state_blocks > 0) {
    const auto* checkpoint = checkpoints_.latest(sequence.pages.node(), sequence.tokens_before(end));
    if (checkpoint == nullptr || checkpoint->end() != end) return false;
    pin.pages.emplace_back(pool_, checkpoint->state);
  }

  // A prompt may part from the pin within its last few tokens, and then needs the windows that end there.
  const TokenIndex earliest = std::max(end - kPageTokens, TokenIndex(0));
  for (int group = 0; group < std::ssize(layout_.groups); ++group) {
    const PageSpan needed = sequence.span_in(layout_.groups[group]).pages_for(earliest);
    for (const PrefixIndex::Node* node = pin.last; node != nullptr; node = node->parent) {
      if (node->pages.empty() || !needed.contains(node->depth)) continue;
      if (const std::optional<PageId> page = node->pages[group]) pin.pages.emplace_back(pool_, *page);
    }
  }
  PrefixIndex::retain(*pin.last);
  pins_.emplace(sequence.id, std::move(pin));
  return true;
}

void Pins::remove(SequenceId id) {
  if (const auto removed = pins_.extract(id)) index_.release(*removed.mapped().last);
}

std::optional<SequenceId> Pins::give_way_to(TenantId tenant) {
  if (pins_.empty()) return std::nullopt;
  const std::vector<SequenceId> own = of(tenant);
  const SequenceId id = own.empty() ? pins_.rbegin()->first : own.back();
  remove(id);
  return id;
}

std::vector<SequenceId> Pins::of(TenantId tenant) const {
  std::vector<SequenceId> ids;
  for (const auto& [id, pin] : pins_) {
    if (pin.last->tenant == tenant) ids.push_back(id);
  }
  return ids;
}

void Pins::forget(TenantId tenant) {
  for (const SequenceId id : of(tenant)) remove(id);
}

}  // namespace quire
