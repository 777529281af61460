#pragma once

#include "backend/cuda/kernels/recurrence.h"
#include "backend/cuda/kernels/step.cuh"

namespace quire::cuda {

/// Null for no list, which stands for zeros.
QUIRE_DEVICE float* state_piece(const StatePieces& state, int list, int piece) {
  if (list == kNoList) return nullptr;
  const RecurrentPlace& place = state.place;
  const int index = place.first_piece + piece;
  std::byte* block = list_block(state.pool, list, place.first_block + index / place.pieces_per_block);
  return reinterpret_cast<float*>(block + index % place.pieces_per_block * place.piece_bytes);
}

}  // namespace quire::cuda
