#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/kv_format.h"
#include "base/reach.h"

namespace quire {

/// The state that a model keeps for one layer.
struct LayerState {
  int kv_heads = 0;
  int head_dim = 0;
  int window = kUnlimited;
};

/// Layers that keep the same kind of state, and so share a page table.
struct KvGroup {
  Reach reach;
  KvFormat format;
  int kv_heads = 0;
  int blocks_per_page = 0;

  /// One layer's part of a page: a tile for each head.
  std::size_t layer_bytes() const { return kv_heads * format.tile_bytes(); }
};

/// Where a layer's tiles lie within each page of its group.
struct LayerPlace {
  int group = 0;
  int block = 0;
  std::size_t offset = 0;
};

/// How a model's state is cut into the pool's blocks. A block holds the largest layer's part of a page; smaller
/// layers share one.
struct KvLayout {
  std::size_t block_bytes = 0;
  std::vector<KvGroup> groups;
  std::vector<LayerPlace> layers;

  static KvLayout plan(std::span<const LayerState> layers, int bits, KvBound bound);

  std::size_t bytes_per_token() const;

  /// The most blocks that a sequence of `length` tokens needs at once.
  std::size_t peak_blocks(int length) const;

  /// The smallest pool that serves a sequence of `length` tokens: its peak, and a page of each group to copy from.
  std::size_t pool_blocks_for(int length) const;
};

}  // namespace quire
