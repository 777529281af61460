// Moves one set of an image's features: from the encoder to a page, or from either to the step's rows.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

struct Move {
  int row;    // Of the step, or for a save of the tile.
  int token;  // Of the page, or without one of the tile.
  int page;   // Into the blocks; or negative.
};
CONSTANT_ARRAY(Moves, Move, 4);

layout(push_constant, scalar) uniform Arguments {
  Rows features;
  Rows outputs;
  Addresses blocks;
  Moves moves;
  int set;
  int sets;
  int block_floats;
  int kind;
};

const int kAdd = 1;
const int kSave = 2;

void main() {
  int column = int(gl_GlobalInvocationID.x);
  if (column >= features.width) return;
  Move move = moves.at[gl_WorkGroupID.y];
  Floats stored = row_of(features, move.token, column);
  if (move.page >= 0) {
    int at = (move.token * sets + set) * features.width + column;
    stored = Floats(blocks.at[move.page + at / block_floats] + uint64_t(at % block_floats * 4));
  }
  if (kind == kSave) {
    stored.at[0] = row_of(features, move.row).at[column];
    return;
  }
  Floats result = row_of(outputs, move.row, column);
  result.at[0] = kind == kAdd ? result.at[0] + stored.at[0] : stored.at[0];
}
