#pragma once

#include <algorithm>
#include <cstring>

#include "backend/capacity.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "spec/step.h"

namespace quire::cpu {

/// The memory of the cache's blocks, the page tables that name them, and where each layer's state lies in them.
class Pool {
 public:
  Pool(KvLayout layout, const Capacity& capacity)
      : layout_(std::move(layout)),
        tables_(capacity.page_tables(layout_)),
        memory_(Mapping::anonymous(capacity.own_blocks() * layout_.block_bytes)) {}

  const KvLayout& layout() const { return layout_; }
  const KvGroup& group(int layer) const { return layout_.groups[layout_.layers[layer].group]; }

  void edit_tables(std::span<const TableEdit> edits) { tables_.apply(edits); }

  std::byte* block(BlockId id) const { return memory_.data() + id.value() * layout_.block_bytes; }

  /// One layer's part of one of a sequence's pages.
  std::byte* page(SequenceSlot slot, int layer, int page) const {
    const LayerPlace& place = layout_.layers[layer];
    return block(tables_.block(tables_.page(slot, place.group, page), place.block)) + place.offset;
  }

  /// One piece of one recurrent layer, in the state that `blocks` hold.
  float* piece(BlockList blocks, int state, int piece) const {
    const RecurrentPlace& place = layout_.recurrent[state];
    return reinterpret_cast<float*>(block(tables_.block(blocks, place.block(piece))) + place.offset(piece));
  }

  /// Calls `body(stored, done, count)` for each run of `floats` floats, from the `first` on, that one of `blocks`
  /// holds.
  template <typename Body>
  void for_each_run(BlockList blocks, std::size_t first, std::size_t floats, const Body& body) const {
    const std::size_t per_block = layout_.block_bytes / sizeof(float);
    for (std::size_t done = 0, count = 0; done < floats; done += count) {
      const std::size_t within = (first + done) % per_block;
      count = std::min(floats - done, per_block - within);
      const BlockId id = tables_.block(blocks, static_cast<int>((first + done) / per_block));
      body(reinterpret_cast<float*>(block(id)) + within, done, count);
    }
  }

  void copy_blocks(const Batch& batch, ThreadPool& threads) const {
    threads.for_each(static_cast<int>(batch.copies.size()), 4, [&](int copy) {
      std::memcpy(block(batch.copies[copy].to), block(batch.copies[copy].from), layout_.block_bytes);
    });
  }

 private:
  KvLayout layout_;
  PageTables tables_;
  Mapping memory_;
};

/// The token that a row of a batch is for.
struct RowToken {
  const BatchEntry& entry;
  TokenIndex index;

  RowToken(const Batch& batch, int row)
      : entry(batch.entry_of(row)), index(entry.tokens.begin + (row - entry.first_row)) {}
};

}  // namespace quire::cpu
