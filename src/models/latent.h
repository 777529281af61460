#pragma once

#include "models/moe_block.h"

namespace quire {

/// Attention whose heads all read one low-rank row for each token. It is always computed in the absorbed form: queries
/// are taken into the rows' space and outputs out of it, so no row is ever expanded to heads.
struct LatentAttention {
  /// Chooses the rows that a token attends to.
  struct Indexer {
    int heads = 0;
    int head_dim = 0;
    int chosen = 0;
    bool pairs_adjacent = true;
  };

  int query_rank = 0;  ///< 0 for queries that come straight from the input.
  int kv_rank = 0;
  int plain_dim = 0;  ///< Of a head's query.
  int rotary_dim = 0;
  int value_dim = 0;
  bool pairs_adjacent = true;
  std::optional<Indexer> indexer;

  /// Reads a config over these defaults and the decoder's, and gives every layer this attention's memory.
  void read(const Config& config, Decoder& decoder);

  /// A layer without an indexer of its own takes the latest one's choice.
  LayerMemory memory(bool own_indexer) const;

  /// Adds the result to the residual stream.
  void record(const Layer& layer, BufferId in) const;
};

/// DeepSeek-V3's layer: latent attention and then experts.
RecordLayer latent_layer(const LatentAttention& attention, MoeBlock block);

}  // namespace quire
