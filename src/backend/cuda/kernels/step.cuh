#pragma once

#include "backend/cuda/kernels/device.cuh"
#include "backend/cuda/kernels/step.h"

namespace quire::cuda {

QUIRE_DEVICE int token_of(const BatchArrays& batch, int row) {
  const RowInfo info = batch.rows[row];
  return info.token < 0 ? batch.last_tokens[info.slot] : info.token;
}

/// One of the blocks of a list: of a page, a recurrent state or a page of features.
QUIRE_DEVICE std::byte* list_block(const PoolView& pool, int list, int index) {
  return pool.blocks + load_read_only<int>(pool.words + list + index) * pool.block_bytes;
}

/// A layer's part of one of a sequence's pages, which the sequence must hold.
QUIRE_DEVICE std::byte* layer_page(const LayerPages& layer, int slot, int page) {
  const int place = page < layer.pinned ? page : layer.pinned + (page & (layer.ring - 1));
  const int list = load_read_only<int>(layer.pool.words + slot * layer.slot_words + layer.first_word + place);
  return list_block(layer.pool, list, layer.block) + layer.offset;
}

}  // namespace quire::cuda
