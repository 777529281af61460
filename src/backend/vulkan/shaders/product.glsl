// What all kernels of matrix products share: their arguments, their tiles of tokens, and what becomes of a sum.

#include "weights.glsl"

// Some consecutive places of `visits`, which go through one expert.
struct Tile {
  int matrix;
  int first;
  int count;
};
ARRAY(Tiles, Tile, 4);

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;  // Its width is the matrix's.
  Rows outputs;
  Address coded_inputs;  // For integer weights, as quantize.comp leaves them.
  Pieces pieces;   // For each head or expert.
  Address tiles;   // For experts.
  Ints visits;     // Likewise: each is a row of `outputs`.
  int visits_per_input;
  int tokens;
  int rows;
  int panel_bytes;
  int heads;
  int input_step;  // From head to head.
  int output_step;
  int result;
  int gating;
  float limit;
};

const int kAdd = 1;
const int kGate = 2;
const int kOwnGate = 3;

// A workgroup's tokens and matrix.
Tile own_tile(int most_tokens) {
  if (tiles != 0ul) return Tiles(tiles).at[gl_WorkGroupID.y];
  int first = int(gl_WorkGroupID.y) * most_tokens;
  return Tile(int(gl_WorkGroupID.z), first, min(most_tokens, tokens - first));
}

int visit_at(int place) {
  return tiles != 0ul ? visits.at[place] : place;
}

// `gating` is a Gating::Kind.
float gated(float gate, float up) {
  precise float value = activated(gate, gating == 0 ? kSilu : kGeluTanh) * up;
  if (gating == 2) value = times_sigmoid(min(gate, limit), 1.702 * min(gate, limit)) * (clamp(up, -limit, limit) + 1.0);
  if (gating == 3) value = (gate < 0.0 ? 0.0 : gate) * up;
  return value;
}

void finish(Piece piece, int place, int row, float sum) {
  Floats output_row = row_of(outputs, visit_at(place), int(gl_WorkGroupID.z) * output_step);
  precise float value = sum;
  if (piece.bias != 0ul) value += Floats(piece.bias).at[row];
  if (result == kAdd) value += output_row.at[row];
  if (result == kGate) value = gated(output_row.at[row], value);
  if (result == kOwnGate) value = gated(value, value);
  output_row.at[row] = value;
}

// For an invocation that has 4 consecutive tokens of its tile, and 4 rows that lie 16 apart.
void finish_square(Piece piece, Tile tile, int first_token, int first_row, mat4 sums) {
  for (int token = 0; token < min(4, tile.count - first_token); ++token) {
    vec4 own = token == 0 ? sums[0] : token == 1 ? sums[1] : token == 2 ? sums[2] : sums[3];
    for (int at = 0; at < 4; ++at) {
      if (first_row + 16 * at < rows) finish(piece, tile.first + first_token + token, first_row + 16 * at, own[at]);
    }
  }
}
