// Adds up a row's weighted experts, best first.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

layout(push_constant, scalar) uniform Arguments {
  Rows results;  // One for each visit.
  Rows outputs;
  Floats weights;
  int chosen;
  int accumulates;
};

void main() {
  int column = int(gl_GlobalInvocationID.x);
  int row = int(gl_WorkGroupID.y);
  if (column >= outputs.width) return;
  precise float sum = accumulates != 0 ? row_of(outputs, row).at[column] : 0.0;
  for (int visit = row * chosen; visit < (row + 1) * chosen; ++visit) {
    sum = fma(row_of(results, visit).at[column], weights.at[visit], sum);
  }
  row_of(outputs, row).at[column] = sum;
}
