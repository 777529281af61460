// Finds a recurrent layer's pieces. A workgroup takes one sequence through its runs, in order.

#include "pool.glsl"

struct Run {
  int first_row;
  int rows;
  int from;  // A block list; negative for zeros.
  int to;
};
CONSTANT_ARRAY(Runs, Run, 4);
CONSTANT_ARRAY(Ranges, ivec2, 4);

struct States {
  Pool pool;
  Runs runs;
  Ranges entries;  // Into the runs.
  int first_block;
  int first_piece;
  int pieces_per_block;
  int piece_bytes;
};

Floats piece_of(States states, int state, int piece) {
  int place = states.first_piece + piece;
  Address block = block_of(states.pool, state, states.first_block + place / states.pieces_per_block);
  return Floats(block + uint64_t(place % states.pieces_per_block * states.piece_bytes));
}
