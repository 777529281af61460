#include "spec/kv_layout.h"

#include <algorithm>

#include "base/error.h"

namespace quire {

namespace {

KvGroup group_for(const LayerState& layer, int bits, KvBound bound) {
  const AttentionSpan attention_span{layer.window, bound};
  if (layer.kv_heads == 0)
    return {.attention_span = attention_span, .rows = {layer.head_dim, layer.key_only_dim, bits}};
  return {.attention_span = attention_span,
          .format = {layer.head_dim, bits},
          .kv_heads = layer.kv_heads,
          .bidirectional = layer.bidirectional};
}

void place_recurrent(KvLayout& layout, std::span<const RecurrentState> states) {
  layout.recurrent.resize(states.size());
  for (std::size_t first = 0; first < states.size(); ++first) {
    if (layout.recurrent[first].piece_bytes != 0) continue;
    const std::size_t bytes = states[first].piece_bytes;
    RecurrentPlace next{bytes, static_cast<int>(layout.block_bytes / bytes), layout.state_blocks};
    for (std::size_t state = first; state < states.size(); ++state) {
      if (states[state].piece_bytes != bytes) continue;
      next.pieces = states[state].pieces;
      layout.recurrent[state] = next;
      next.first_piece += next.pieces;
    }
    layout.state_blocks += divide_up(next.first_piece, next.pieces_per_block);
  }
}

}  // namespace

KvLayout KvLayout::plan(std::span<const LayerState> layers, int bits, KvBound bound,
                        std::span<const RecurrentState> recurrent) {
  KvLayout layout;
  for (const RecurrentState& state : recurrent) layout.block_bytes = std::max(layout.block_bytes, state.piece_bytes);
  for (const LayerState& layer : layers) {
    check(!layer.bidirectional || (layer.kv_heads > 0 && recurrent.empty()),
          "a bidirectional layer has heads, and its model no recurrent state");
    const KvGroup kind = group_for(layer, bits, bound);
    const auto same = std::ranges::find_if(layout.groups, [&](const KvGroup& group) {
      return group.attention_span == kind.attention_span && group.format == kind.format &&
             group.kv_heads == kind.kv_heads && group.rows == kind.rows && group.bidirectional == kind.bidirectional;
    });
    layout.layers.push_back({.group = static_cast<int>(same - layout.groups.begin())});
    if (same == layout.groups.end()) layout.groups.push_back(kind);
    layout.block_bytes = std::max(layout.block_bytes, kind.layer_bytes());
  }

  std::vector<std::size_t> placed(layout.groups.size());
  for (LayerPlace& place : layout.layers) {
    KvGroup& group = layout.groups[place.group];
    const std::size_t per_block = layout.block_bytes / group.layer_bytes();
    const std::size_t rank = placed[place.group]++;
    place.block = static_cast<int>(rank / per_block);
    place.offset = rank % per_block * group.layer_bytes();
    group.blocks_per_page = place.block + 1;
  }
  place_recurrent(layout, recurrent);
  return layout;
}

bool KvLayout::is_bidirectional() const {
  return std::ranges::any_of(groups, &KvGroup::bidirectional);
}

std::size_t KvLayout::bytes_per_token() const {
  return page_blocks() * block_bytes / kPageTokens;
}

std::size_t KvLayout::page_blocks() const {
  return peak_blocks(1) - state_blocks;
}

std::size_t KvLayout::peak_blocks(int length) const {
  std::size_t blocks = state_blocks;
  for (const KvGroup& group : groups) {
    blocks += static_cast<std::size_t>(group.attention_span.peak_pages(length, least_chunk)) * group.blocks_per_page;
  }
  return blocks;
}

std::size_t KvLayout::pool_blocks_for(int length) const {
  return peak_blocks(length) + page_blocks();
}

}  // namespace quire
