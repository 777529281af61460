// What the two kernels of matrix products share, and their one order of sums: a row's blocks are cut into kStrands
// stretches, each stretch is one chain of FMAs in column order, and the stretches are added from left to right.

#include "weights.glsl"

const int kStrands = 8;

// Some consecutive places of `visits`, which go through one expert.
struct Tile {
  int matrix;
  int first;
  int count;
};
ARRAY(Tiles, Tile, 4);
CONSTANT_ARRAY(Quads, vec4, 4);

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;  // Its width is the matrix's.
  Rows outputs;
  Pieces pieces;   // For each head or expert.
  Address tiles;   // For experts.
  Ints visits;     // Likewise: each is a row of `outputs`.
  int visits_per_input;
  int tokens;
  int rows;
  int panel_bytes;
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

Floats input_at(int place) {
  return row_of(inputs, visit_at(place) / visits_per_input, int(gl_WorkGroupID.z) * input_step);
}

// What lies beyond a row may be anything, and so is not multiplied even by a weight of 0.
vec4 load_inputs(Floats row, int column) {
  if (column + 4 <= inputs.width) return Quads(Address(row)).at[column / 4];
  vec4 some = vec4(0.0);
  [[unroll]] for (int at = 0; at < 3; ++at) {
    if (column + at < inputs.width) some[at] = row.at[column + at];
  }
  return some;
}

int strand_blocks() {
  return (inputs.width + 32 * kStrands - 1) / (32 * kStrands);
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
