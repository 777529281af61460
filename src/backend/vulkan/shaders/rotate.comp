// Rotates the start of each head, and copies the rest. The invocation of a pair's first half writes both.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;
  Rows outputs;
  Rows table;  // Cosines, then sines.
  int head_dim;
};

void main() {
  int column = int(gl_GlobalInvocationID.x);
  int row = int(gl_WorkGroupID.y);
  if (column >= inputs.width) return;
  int dim = column % head_dim;
  int pairs = table.width / 2;
  Floats values = row_of(inputs, row, column);
  Floats results = row_of(outputs, row, column);
  if (dim >= table.width) results.at[0] = values.at[0];
  if (dim >= pairs) return;

  Floats angle = row_of(table, row, dim);
  vec2 pair = vec2(values.at[0], values.at[pairs]);
  precise vec2 turned = pair * angle.at[0] + vec2(-pair.y, pair.x) * angle.at[pairs];
  results.at[0] = turned.x;
  results.at[pairs] = turned.y;
}
