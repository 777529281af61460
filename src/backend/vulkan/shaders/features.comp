// Moves one set of some tokens' features: from the encoder to a page, or from either to the step's rows.

#version 460
#include "common.glsl"
#include "pool.glsl"

layout(local_size_x = 64) in;

layout(push_constant, scalar) uniform Arguments {
  Rows features;
  Rows outputs;
  Pool pool;
  int first_row;    // Of the step, or for a save of the tile.
  int first_token;  // Of the page, or without one of the tile.
  int page;         // A block list; or negative.
  int set;
  int sets;
  int kind;
};

const int kAdd = 1;
const int kSave = 2;

void main() {
  int column = int(gl_GlobalInvocationID.x);
  if (column >= features.width) return;
  int row = first_row + int(gl_WorkGroupID.y);
  int token = first_token + int(gl_WorkGroupID.y);
  Floats stored = row_of(features, token, column);
  if (page >= 0) {
    int at = (token * sets + set) * features.width + column;
    int block_floats = int(pool.block_bytes / 4ul);
    stored = Floats(block_of(pool, page, at / block_floats) + uint64_t(at % block_floats * 4));
  }
  if (kind == kSave) {
    stored.at[0] = row_of(features, row).at[column];
    return;
  }
  Floats result = row_of(outputs, row, column);
  precise float value = kind == kAdd ? result.at[0] + stored.at[0] : stored.at[0];
  result.at[0] = value;
}
