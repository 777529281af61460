// Mamba-2's scan on one strip of 16 columns of a head's state, which stays in registers. An invocation has every eighth
// element of one column.

#version 460
#include "common.glsl"
#include "states.glsl"

const int kColumns = 16;
const int kParts = 8;
layout(local_size_x = kColumns * kParts) in;
layout(constant_id = 0) const int kKeyDim = 8;
const int kOwn = (kKeyDim + kParts - 1) / kParts;

// The outputs of so many tokens are added up at once, each by the invocations of one part.
const int kTileTokens = kParts;

layout(push_constant, scalar) uniform Arguments {
  States states;
  Rows queries;
  Rows keys;
  Rows values;
  Rows gates;
  Rows outputs;
  Floats skips;
};

shared float sums[kTileTokens][kParts][kColumns];

void main() {
  int invocation = int(gl_LocalInvocationIndex);
  int column = invocation % kColumns;
  int part = invocation / kColumns;
  int piece = int(gl_WorkGroupID.x);
  int heads = gates.width / 2;
  int value_dim = values.width / heads;
  int strips = (value_dim + kColumns - 1) / kColumns;
  int head = piece / strips;
  int key_column = head / (heads / (keys.width / kKeyDim)) * kKeyDim + part;
  bool is_real = piece % strips * kColumns + column < value_dim;
  int value_column = head * value_dim + piece % strips * kColumns + column;

  ivec2 range = states.entries.at[gl_WorkGroupID.y];
  for (int number = range.x; number < range.y; ++number) {
    Run run = states.runs.at[number];
    precise float state[kOwn];
    [[unroll]] for (int at = 0; at < kOwn; ++at) {
      bool is_stored = run.from >= 0 && at * kParts + part < kKeyDim;
      state[at] = is_stored ? piece_of(states, run.from, piece).at[at * kColumns * kParts + invocation] : 0.0;
    }
    int end = run.first_row + run.rows;
    for (int first = run.first_row; first < end; first += kTileTokens) {
      for (int row = first; row < min(first + kTileTokens, end); ++row) {
        Floats own = row_of(gates, row, 2 * head);
        float decay = own.at[0];
        precise float stepped = (is_real ? row_of(values, row).at[value_column] : 0.0) * own.at[1];
        precise float sum = 0.0;
        [[unroll]] for (int at = 0; at < kOwn; ++at) {
          if (at * kParts + part >= kKeyDim) continue;
          state[at] = fma(row_of(keys, row, key_column).at[at * kParts], stepped, state[at] * decay);
          sum = fma(state[at], row_of(queries, row, key_column).at[at * kParts], sum);
        }
        sums[row - first][part][column] = sum;
      }
      barrier();

      if (first + part < end && is_real) {
        precise float total = skips.at[head] * row_of(values, first + part).at[value_column];
        [[unroll]] for (int other = 0; other < kParts; ++other) total += sums[part][other][column];
        row_of(outputs, first + part).at[value_column] = total;
      }
      barrier();
    }
    Floats after = piece_of(states, run.to, piece);
    [[unroll]] for (int at = 0; at < kOwn; ++at) {
      if (at * kParts + part < kKeyDim) after.at[at * kColumns * kParts + invocation] = state[at];
    }
  }
}
