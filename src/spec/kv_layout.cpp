#include "spec/kv_layout.h"

#include <algorithm>
#include <utility>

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

void place_layers(KvLayout& layout, std::span<const int> devices) {
  for (int group = 0; group < std::ssize(layout.groups); ++group) {
    std::vector<int>& blocks = layout.block_devices.emplace_back();
    const std::size_t bytes = layout.groups[group].layer_bytes();
    std::size_t filled = 0;
    for (std::size_t layer = 0; layer < layout.layers.size(); ++layer) {
      if (layout.layers[layer].group != group) continue;
      if (blocks.empty() || blocks.back() != devices[layer] || filled + bytes > layout.block_bytes) {
        blocks.push_back(devices[layer]);
        filled = 0;
      }
      layout.layers[layer] = {group, static_cast<int>(blocks.size()) - 1, std::exchange(filled, filled + bytes)};
    }
    layout.groups[group].blocks_per_page = static_cast<int>(blocks.size());
  }
}

void place_recurrent(KvLayout& layout, std::span<const int> devices) {
  std::vector<int>& blocks = layout.block_devices.emplace_back();
  std::vector<std::size_t> sizes;
  for (const RecurrentPlace& state : layout.recurrent) {
    if (std::ranges::count(sizes, state.piece_bytes) == 0) sizes.push_back(state.piece_bytes);
  }
  for (const std::size_t bytes : sizes) {
    RecurrentPlace next{bytes, static_cast<int>(layout.block_bytes / bytes)};
    for (std::size_t state = 0; state < layout.recurrent.size(); ++state) {
      if (layout.recurrent[state].piece_bytes != bytes) continue;
      if (next.first_piece == 0 || blocks.back() != devices[state]) {
        next.first_block = static_cast<int>(blocks.size());
        next.first_piece = 0;
      }
      next.pieces = layout.recurrent[state].pieces;
      layout.recurrent[state] = next;
      next.first_piece += next.pieces;
      blocks.resize(next.first_block + divide_up(next.first_piece, next.pieces_per_block), devices[state]);
    }
  }
  layout.state_blocks = static_cast<int>(blocks.size());
}

KvLayout on_one_device(const KvLayout& layout) {
  return layout.spread_over({1, std::vector<int>(layout.layers.size()), std::vector<int>(layout.recurrent.size())});
}

/// A device's largest share of any kind of page.
struct PageShare {
  std::size_t own = 0;
  std::size_t all = 1;

  PageShare(const KvLayout& layout, int device) {
    for (const std::vector<int>& blocks : layout.block_devices) {
      const std::size_t count = std::ranges::count(blocks, device);
      if (count * all <= own * blocks.size()) continue;
      own = count;
      all = blocks.size();
    }
  }
};

}  // namespace

KvLayout KvLayout::plan(std::span<const LayerState> layers, int bits, KvBound bound,
                        std::span<const RecurrentState> recurrent) {
  KvLayout layout;
  for (const RecurrentState& state : recurrent) {
    layout.recurrent.push_back({.piece_bytes = state.piece_bytes, .pieces = state.pieces});
    layout.block_bytes = std::max(layout.block_bytes, state.piece_bytes);
  }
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
  return on_one_device(layout);
}

KvLayout KvLayout::with_draft(Draft shape, std::span<const LayerState> draft_layers, int bits,
                              std::span<const RecurrentState> draft_recurrent) const {
  std::vector<LayerState> causal(draft_layers.begin(), draft_layers.end());
  for (LayerState& layer : causal) {
    layer.window = std::min(layer.window, shape.context);
    layer.bidirectional = false;
  }
  KvLayout own = plan(causal, bits, {}, draft_recurrent);
  KvLayout both = *this;
  // A multiple of the model's block wastes the least of its pages.
  both.block_bytes = own.block_bytes = round_up(own.block_bytes, block_bytes);
  both = on_one_device(both);
  own = on_one_device(own);

  std::vector<int> first_blocks;
  first_blocks.reserve(own.groups.size());
  for (const KvGroup& group : own.groups) {
    first_blocks.push_back(std::exchange(shape.page_blocks, shape.page_blocks + group.blocks_per_page));
  }
  for (const LayerPlace& layer : own.layers) {
    shape.layers.push_back({layer.group, first_blocks[layer.group] + layer.block, layer.offset});
  }
  shape.groups = std::move(own.groups);
  shape.recurrent = std::move(own.recurrent);
  shape.state_blocks = own.state_blocks;
  both.draft = std::move(shape);
  return both;
}

KvLayout KvLayout::joined() const {
  KvLayout all = *this;
  for (LayerPlace layer : std::exchange(all.draft.layers, {})) {
    layer.group += static_cast<int>(groups.size());
    all.layers.push_back(layer);
  }
  for (const KvGroup& group : std::exchange(all.draft.groups, {})) all.groups.push_back(group);
  for (const RecurrentPlace& state : std::exchange(all.draft.recurrent, {})) all.recurrent.push_back(state);
  return all;
}

KvLayout KvLayout::spread_over(const LayerDevices& owners) const {
  KvLayout layout = *this;
  layout.devices = owners.count;
  layout.block_devices.clear();
  place_layers(layout, owners.layers);
  place_recurrent(layout, owners.recurrent);
  return layout;
}

std::size_t KvLayout::blocks_on(int device, std::size_t pool_blocks) const {
  const PageShare share(*this, device);
  return pool_blocks * share.own / share.all;
}

std::size_t KvLayout::pool_for_first_device(std::size_t blocks) const {
  const PageShare share(*this, 0);
  check(share.own > 0, "the first device has a layer with state");
  return divide_up(blocks * share.all, share.own);
}

bool KvLayout::is_bidirectional() const {
  return std::ranges::any_of(groups, &KvGroup::bidirectional);
}

int KvLayout::branch_page() const {
  if (groups.empty() || groups.front().attention_span.bound.most_kept == 0) return kUnlimited;
  // The start of a bidirectional tile sees its end, which may lie past the bound.
  return page_of(TokenIndex(std::max(groups.front().attention_span.bound.size - (least_chunk - 1), 0)));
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
