// Operations in which an element depends on a few others.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;
  Rows others;
  Rows outputs;
  Ints sources;
  Floats vectors[2];
  int kind;
  int activation;
  float factor;
  float least;
  float most;
  int patches;
};

const int kActivate = 0;
const int kMultiply = 1;
const int kAdd = 2;
const int kSoftCap = 3;
const int kSelect = 4;
const int kMerge = 5;
const int kPool = 6;
const int kGather = 7;
const int kClamp = 8;
const int kStandardize = 9;

void main() {
  int column = int(gl_GlobalInvocationID.x);
  int row = int(gl_WorkGroupID.y);
  if (column >= outputs.width) return;

  // An input of one column serves the whole row, and narrower rows that merge lie side by side.
  int source = kind == kSelect ? sources.at[row] : row;
  if (kind == kMerge) source = (row * outputs.width + column) / inputs.width;
  if (kind == kPool) source = row * patches;
  int place = kind == kGather ? int(vectors[0].at[column]) : column % inputs.width;
  precise float value = activated(row_of(inputs, source).at[place], activation);

  if (kind == kActivate) value *= factor;
  if (kind == kMultiply) value *= row_of(others, row).at[column];
  if (kind == kAdd) value += row_of(others, row).at[column];
  if (kind == kSoftCap) value = times_sigmoid(2.0 * factor, value * (2.0 / factor)) - factor;
  if (kind == kClamp) value = clamp(value, least, most);
  if (kind == kStandardize) value = (value - vectors[0].at[column]) * vectors[1].at[column];
  if (kind == kPool) {
    for (int next = 1; next < patches; ++next) value += row_of(inputs, source + next).at[column];
    value /= float(patches);
  }
  row_of(outputs, row).at[column] = value;
}
