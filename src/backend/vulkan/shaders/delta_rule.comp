// The gated delta rule on one strip of 16 columns of a head's state, which stays in registers. An invocation has every
// eighth element of one column.

#version 460
#include "common.glsl"
#include "states.glsl"

const int kColumns = 16;
const int kParts = 8;
layout(local_size_x = kColumns * kParts) in;
layout(constant_id = 0) const int kKeyDim = 8;
const int kOwn = (kKeyDim + kParts - 1) / kParts;

layout(push_constant, scalar) uniform Arguments {
  States states;
  Rows queries;
  Rows keys;
  Rows values;
  Rows gates;
  Rows outputs;
  int is_tiled;
};

shared float recalled[kParts][kColumns];
shared float answered[kParts][kColumns];

void main() {
  int invocation = int(gl_LocalInvocationIndex);
  int column = invocation % kColumns;
  int part = invocation / kColumns;
  int piece = int(gl_WorkGroupID.x);
  int heads = gates.width / 2;
  int key_heads = keys.width / kKeyDim;
  int value_dim = values.width / heads;
  int strips = (value_dim + kColumns - 1) / kColumns;
  int head = piece / strips;
  int key_column = (is_tiled != 0 ? head % key_heads : head / (heads / key_heads)) * kKeyDim + part;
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
    for (int row = run.first_row; row < run.first_row + run.rows; ++row) {
      float key[kOwn];
      precise float sum = 0.0;
      [[unroll]] for (int at = 0; at < kOwn; ++at) {
        key[at] = at * kParts + part < kKeyDim ? row_of(keys, row, key_column).at[at * kParts] : 0.0;
        sum = fma(state[at], key[at], sum);
      }
      recalled[part][column] = sum;
      barrier();

      sum = 0.0;
      [[unroll]] for (int other = 0; other < kParts; ++other) sum += recalled[other][column];
      float decay = row_of(gates, row, 2 * head).at[0];
      float value = is_real ? row_of(values, row).at[value_column] : 0.0;
      precise float correction = (value - decay * sum) * row_of(gates, row, 2 * head).at[1];
      sum = 0.0;
      [[unroll]] for (int at = 0; at < kOwn; ++at) {
        state[at] = fma(key[at], correction, state[at] * decay);
        if (at * kParts + part < kKeyDim) sum = fma(state[at], row_of(queries, row, key_column).at[at * kParts], sum);
      }
      answered[part][column] = sum;
      barrier();

      if (part == 0 && is_real) {
        sum = 0.0;
        [[unroll]] for (int other = 0; other < kParts; ++other) sum += answered[other][column];
        row_of(outputs, row).at[value_column] = sum;
      }
    }
    Floats after = piece_of(states, run.to, piece);
    [[unroll]] for (int at = 0; at < kOwn; ++at) {
      if (at * kParts + part < kKeyDim) after.at[at * kColumns * kParts + invocation] = state[at];
    }
  }
}
