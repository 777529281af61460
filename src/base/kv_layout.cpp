#include "base/kv_layout.h"

#include <algorithm>

namespace quire {

KvLayout KvLayout::plan(std::span<const LayerState> layers, int bits, KvBound bound) {
  KvLayout layout;
  for (const LayerState& layer : layers) {
    const KvGroup kind{.reach = {layer.window, bound}, .format = {layer.head_dim, bits}, .kv_heads = layer.kv_heads};
    const auto same = std::ranges::find_if(layout.groups, [&](const KvGroup& group) {
      return group.reach == kind.reach && group.format == kind.format && group.kv_heads == kind.kv_heads;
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
  return layout;
}

std::size_t KvLayout::bytes_per_token() const {
  return peak_blocks(1) * block_bytes / kPageTokens;
}

std::size_t KvLayout::peak_blocks(int length) const {
  std::size_t blocks = 0;
  for (const KvGroup& group : groups) {
    blocks += static_cast<std::size_t>(group.reach.peak_pages(length)) * group.blocks_per_page;
  }
  return blocks;
}

std::size_t KvLayout::pool_blocks_for(int length) const {
  return peak_blocks(length) + peak_blocks(1);
}

}  // namespace quire
