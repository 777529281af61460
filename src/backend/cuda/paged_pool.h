#pragma once

#include "backend/capacity.h"
#include "backend/cuda/device.h"
#include "backend/cuda/kernels/step.h"

namespace quire::cuda {

/// The memory of a cache's blocks, in the CPU's layout, and the page tables that name them.
class PagedPool {
 public:
  PagedPool(KvLayout layout, const Capacity& capacity)
      : layout_(std::move(layout)), tables_(capacity.page_tables(layout_)), block_count_(capacity.own_blocks()) {}

  const KvLayout& layout() const { return layout_; }
  const PageTableLayout& tables() const { return tables_; }
  const KvGroup& group(int layer) const { return layout_.groups[layout_.layers[layer].group]; }
  std::size_t bytes() const { return block_count_ * layout_.block_bytes + sizeof(int) * tables_.words; }

  void allocate(Device& device) {
    blocks_ = device.allocate(block_count_ * layout_.block_bytes);
    words_ = device.allocate(sizeof(int) * tables_.words);
  }

  // After `allocate`.

  PoolView view() const { return {blocks_.data(), layout_.block_bytes, words_.as<int>()}; }
  std::byte* block(BlockId id) const { return blocks_.data() + id.value() * layout_.block_bytes; }

  LayerPages pages(int layer) const {
    const LayerPlace& place = layout_.layers[layer];
    const PageTableLayout::Table& table = tables_.tables[place.group];
    return {view(), tables_.slot_words, table.first, table.pinned, table.ring, place.block, place.offset};
  }

 private:
  KvLayout layout_;
  PageTableLayout tables_;
  std::size_t block_count_;
  Memory blocks_;
  Memory words_;
};

}  // namespace quire::cuda
