// Operations in which an element depends on one or two others.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;
  Rows others;
  Rows outputs;
  Ints sources;
  int kind;
  int activation;
  float factor;
};

const int kActivate = 0;
const int kMultiply = 1;
const int kAdd = 2;
const int kSoftCap = 3;
const int kSelect = 4;
const int kMerge = 5;

void main() {
  int column = int(gl_GlobalInvocationID.x);
  int row = int(gl_WorkGroupID.y);
  if (column >= outputs.width) return;

  // An input of one column serves the whole row, and narrower rows that merge lie side by side.
  int source = kind == kSelect ? sources.at[row] : row;
  if (kind == kMerge) source = (row * outputs.width + column) / inputs.width;
  float value = activated(row_of(inputs, source).at[column % inputs.width], activation);

  if (kind == kActivate) value *= factor;
  if (kind == kMultiply) value *= row_of(others, row).at[column];
  if (kind == kAdd) value += row_of(others, row).at[column];
  if (kind == kSoftCap) value = times_sigmoid(2.0 * factor, value * (2.0 / factor)) - factor;
  row_of(outputs, row).at[column] = value;
}
