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

/// Which columns of a DeltaRule's or a SelectiveScan's rows belong to one piece of its state: a strip of one head.
struct StripPlace {
  int head;
  int key_column;    ///< The head's first, of the keys and the queries.
  int first_column;  ///< Of the values and the output.
  int columns;       ///< That the head has from there on.
};

/// With `is_tiled`, value heads take the key heads by turns.
template <int kColumns, typename Job>
QUIRE_DEVICE StripPlace place_of_strip(const Job& job, int piece, bool is_tiled) {
  const int heads = job.times.width;
  const int key_heads = job.keys.width / job.key_dim;
  const int value_dim = job.values.width / heads;
  const int strips = divide_up(value_dim, kColumns);
  const int head = piece / strips;
  const int within = piece % strips * kColumns;
  const int key_head = is_tiled ? head % key_heads : head / (heads / key_heads);
  return {head, key_head * job.key_dim, head * value_dim + within, value_dim - within};
}

/// The body of a kernel that `launch_strips` starts. A block takes one strip through the runs of one entry.
template <typename Strip, typename Job>
QUIRE_DEVICE void take_runs(const Job& job) {
  const EntryInfo entry = job.batch.entries[block_index().y];
  Strip strip(job, block_index().x);
  for (int run = entry.first_run; run < entry.first_run + entry.runs; ++run) strip.take(job.batch.runs[run]);
}

template <typename Strip, typename Job>
void launch_strips(void (*kernel)(Job), int threads, Stream stream, const Job& job) {
  const Grid grid{job.state.place.pieces, job.batch.entries.count};
  launch(kernel, {grid, threads, sizeof(typename Strip::Tile)}, stream, job);
}

}  // namespace quire::cuda
