// What the two kernels for float and fp8 weights share, and their one order of sums: a row's blocks are cut into
// kStrands stretches, each stretch is one chain of FMAs in column order, and the stretches are added from left to right.

#include "product.glsl"

const int kStrands = 8;

int strand_blocks() {
  return (blocks_in(inputs.width) + kStrands - 1) / kStrands;
}

Floats input_at(int place) {
  return row_of(inputs, visit_at(place) / visits_per_input, int(gl_WorkGroupID.z) * input_step);
}

vec4 load_inputs(Floats row, int column) {
  return load_columns(row, column, inputs.width);
}
