#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "spec/attention_span.h"
#include "spec/kv_format.h"

namespace quire {

/// What a layer keeps for each token: a key and a value for each head, or else one latent row. A layer that aliases
/// another keeps nothing, and one with an indexer keeps two of these.
struct LayerState {
  int kv_heads = 0;  ///< 0 for a latent row.
  int head_dim = 0;  ///< Of a latent row, the dimensions that serve as both key and value.
  int window = kUnlimited;
  int key_only_dim = 0;  ///< A latent row's further dimensions.

  /// The tokens of a tile see those of it that follow them too. The window and the bound still limit the past.
  bool bidirectional = false;
};

/// What a layer keeps for a whole sequence, whatever its length: equal pieces, of which none straddles two blocks.
struct RecurrentState {
  int pieces = 0;
  std::size_t piece_bytes = 0;
};

/// Layers that keep the same kind of state, and so share a page table.
struct KvGroup {
  AttentionSpan attention_span;
  KvFormat format;
  int kv_heads = 0;
  RowFormat rows;  ///< In place of heads, for latent layers.
  int blocks_per_page = 0;
  bool bidirectional = false;  ///< As in LayerState.

  /// One layer's part of a page: a tile for each head, or a row for each slot.
  std::size_t layer_bytes() const { return kv_heads * format.tile_bytes() + kPageTokens * rows.row_bytes(); }
};

/// Where a recurrent layer's pieces lie within a sequence's state. A device's layers with pieces of one size share
/// blocks.
struct RecurrentPlace {
  std::size_t piece_bytes = 0;
  int pieces_per_block = 0;
  int first_block = 0;  ///< Of all such pieces.
  int first_piece = 0;  ///< Among those.
  int pieces = 0;

  int block(int piece) const { return first_block + (first_piece + piece) / pieces_per_block; }
  std::size_t offset(int piece) const { return (first_piece + piece) % pieces_per_block * piece_bytes; }
};

/// Where a layer's tiles lie within each page of its group.
struct LayerPlace {
  int group = 0;
  int block = 0;
  std::size_t offset = 0;
};

/// The device of each of a layout's layers and recurrent states, counted from 0.
struct LayerDevices {
  int count = 1;
  std::vector<int> layers;
  std::vector<int> recurrent;
};

/// How a model's state is cut into the pool's blocks. A block holds the largest layer's part of a page; smaller
/// layers share one, unless they lie on different devices.
struct KvLayout {
  /// The state of a draft model or of an MTP layer, in the same blocks and all on the first device. One page holds all
  /// of its groups.
  struct Draft {
    int context = 0;  ///< The most tokens that it sees.
    int vocabulary = 0;
    int token_shift = 0;  ///< A row takes the token so many places after its own: 1 for an MTP layer.

    std::vector<KvGroup> groups;
    std::vector<LayerPlace> layers;
    std::vector<RecurrentPlace> recurrent;
    int page_blocks = 0;
    int state_blocks = 0;

    bool exists() const { return page_blocks + state_blocks > 0; }
  };

  std::size_t block_bytes = 0;
  std::vector<KvGroup> groups;
  std::vector<LayerPlace> layers;

  /// The state of all recurrent layers is one list of blocks, live or as a checkpoint. There are none without such
  /// layers.
  int state_blocks = 0;
  std::vector<RecurrentPlace> recurrent;

  /// The most tokens that a step must compute together: with bidirectional layers, those of the largest tile.
  int least_chunk = 1;
  bool has_whole_texts = false;  ///< Every token sees all of its sequence, as in a text encoder.

  int devices = 1;
  std::vector<std::vector<int>> block_devices;  ///< [groups, and then the recurrent state][blocks of a page]

  Draft draft;

  /// For one device.
  static KvLayout plan(std::span<const LayerState> layers, int bits, KvBound bound,
                       std::span<const RecurrentState> recurrent = {});

  /// Of a layout for one device. Its blocks grow if a layer of the draft needs that.
  KvLayout with_draft(Draft shape, std::span<const LayerState> draft_layers, int bits,
                      std::span<const RecurrentState> draft_recurrent = {}) const;

  /// As a backend sees it: the draft's groups, layers and recurrent states follow the model's.
  KvLayout joined() const;

  /// The same layers on these devices. A page may have more blocks, but their filled parts, one after another, are the
  /// same bytes.
  KvLayout spread_over(const LayerDevices& owners) const;

  /// Block ids go to the devices by turns.
  BlockId block_id(int device, BlockId own) const { return BlockId(own.value() * devices + device); }
  int device_of(BlockId block) const { return block.value() % devices; }
  BlockId own_id(BlockId block) const { return BlockId(block.value() / devices); }

  /// The most blocks that a device has of a pool, whatever kinds of page fill it.
  std::size_t blocks_on(int device, std::size_t pool_blocks) const;

  /// The smallest pool of which the first device has so many blocks. It must have some of a page.
  std::size_t pool_for_first_device(std::size_t blocks) const;

  bool is_bidirectional() const;

  /// If sequences have a `keep` of their own, KV from this page on depends on it. Otherwise it is kUnlimited.
  int branch_page() const;

  std::size_t bytes_per_token() const;

  /// The blocks of one page of each group.
  std::size_t page_blocks() const;

  /// The most blocks that a sequence of `length` tokens needs at once, with its recurrent state.
  std::size_t peak_blocks(int length) const;

  /// The smallest pool that serves a sequence of `length` tokens: its peak, and a page of each group to copy from.
  std::size_t pool_blocks_for(int length) const;
};

}  // namespace quire
