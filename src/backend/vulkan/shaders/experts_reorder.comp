// Gives each visit its row of the inputs, with the columns in its expert's order.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

CONSTANT_ARRAY(Addresses, Address, 8);

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;
  Rows outputs;      // One for each visit.
  Ints experts;      // Likewise.
  Addresses orders;  // For each expert, as op::Gather has it.
  int chosen;
  int visits_per_input;
};

void main() {
  int column = int(gl_GlobalInvocationID.x);
  int row = int(gl_WorkGroupID.y);
  if (column >= outputs.width) return;
  for (int visit = row * chosen; visit < (row + 1) * chosen; ++visit) {
    int source = int(Floats(orders.at[experts.at[visit]]).at[column]);
    row_of(outputs, visit).at[column] = row_of(inputs, visit / visits_per_input).at[source];
  }
}
