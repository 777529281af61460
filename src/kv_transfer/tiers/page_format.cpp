#include "kv_transfer/tiers/page_format.h"

#include <cstring>
#include <numeric>
#include <ranges>

namespace quire::tiers {

PageFormat::PageFormat(KvLayout layout) : layout_(std::move(layout)) {
  for (const KvGroup& group : layout_.groups) filled_.emplace_back(group.blocks_per_page);
  for (const LayerPlace& layer : layout_.layers) {
    filled_[layer.group][layer.block] += layout_.groups[layer.group].layer_bytes();
  }
  std::vector<std::size_t>& state = filled_.emplace_back(layout_.state_blocks);
  for (const RecurrentPlace& layer : layout_.recurrent) {
    for (int piece = 0; piece < layer.pieces; ++piece) state[layer.block(piece)] += layer.piece_bytes;
  }
}

std::size_t PageFormat::payload_bytes(int group, int tokens) const {
  const std::size_t whole = std::reduce(filled_[group].begin(), filled_[group].end());
  return group == std::ssize(layout_.groups) ? whole : whole / kPageTokens * tokens;
}

std::vector<std::size_t> PageFormat::slot_bytes_by_row(int group) const {
  if (group == std::ssize(layout_.groups)) return {};
  const KvGroup& kind = layout_.groups[group];
  const std::size_t layers = payload_bytes(group) / kind.layer_bytes();
  std::vector<std::size_t> rows;
  if (kind.kv_heads == 0) rows.assign(layers, kind.rows.row_bytes());
  const KvFormat& format = kind.format;
  const std::size_t key_bytes = format.bits == 16 ? 2 : 1;
  for (std::size_t tile = 0; tile < layers * kind.kv_heads; ++tile) {
    rows.insert(rows.end(), format.values_offset() / kPageTokens / key_bytes, key_bytes);
    rows.push_back((format.scales_offset() - format.values_offset()) / kPageTokens);
    rows.insert(rows.end(), 2 * static_cast<std::size_t>(format.groups()), 2);
  }
  return rows;
}

void PageFormat::drop_unused_slots(int group, int tokens, std::span<char> page) const {
  if (tokens == kPageTokens) return;
  std::size_t before = 0;  // For each slot.
  for (const std::size_t bytes : slot_bytes_by_row(group)) {
    std::memmove(&page[before * tokens], &page[before * kPageTokens], bytes * tokens);
    before += bytes;
  }
}

void PageFormat::add_unused_slots(int group, int tokens, std::span<char> page) const {
  if (tokens == kPageTokens) return;
  std::size_t before = page.size() / kPageTokens;
  const std::vector<std::size_t> rows = slot_bytes_by_row(group);
  for (const std::size_t bytes : std::views::reverse(rows)) {
    before -= bytes;
    std::memmove(&page[before * kPageTokens], &page[before * tokens], bytes * tokens);
  }
}

}  // namespace quire::tiers
