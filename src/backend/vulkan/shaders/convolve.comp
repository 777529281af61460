// A causal convolution of one column, whose latest inputs stay in registers.

#version 460
#include "common.glsl"
#include "states.glsl"

layout(local_size_x = 64) in;
layout(constant_id = 0) const int kKept = 3;  // One less than the taps.

layout(push_constant, scalar) uniform Arguments {
  States states;
  Rows inputs;
  Rows outputs;
  Floats weights;
  Floats biases;
  int strip_columns;
  int activation;
};

void main() {
  int column = int(gl_GlobalInvocationID.x);
  int piece = column / strip_columns;
  int within = column % strip_columns;
  if (piece * strip_columns >= inputs.width) return;

  ivec2 range = states.entries.at[gl_WorkGroupID.y];
  for (int number = range.x; number < range.y; ++number) {
    Run run = states.runs.at[number];
    float history[kKept];
    [[unroll]] for (int tap = 0; tap < kKept; ++tap) {
      history[tap] = run.from < 0 ? 0.0 : piece_of(states, run.from, piece).at[tap * strip_columns + within];
    }
    for (int row = run.first_row; row < run.first_row + run.rows && column < inputs.width; ++row) {
      float newest = row_of(inputs, row).at[column];
      precise float sum = biases.at[column];
      [[unroll]] for (int tap = 0; tap < kKept; ++tap) {
        sum = fma(history[tap], weights.at[tap * inputs.width + column], sum);
        history[tap] = tap + 1 == kKept ? newest : history[min(tap + 1, kKept - 1)];
      }
      sum = fma(newest, weights.at[kKept * inputs.width + column], sum);
      row_of(outputs, row).at[column] = activated(sum, activation);
    }
    Floats after = piece_of(states, run.to, piece);
    [[unroll]] for (int tap = 0; tap < kKept; ++tap) after.at[tap * strip_columns + within] = history[tap];
  }
}
