// Pads and scales a query, and turns it to the basis of the stored keys.

#version 460
#include "common.glsl"
#include "pages.glsl"
#include "head.glsl"

layout(local_size_x = kHeadInvocations) in;

layout(push_constant, scalar) uniform Arguments {
  Rows first_part;
  Rows second_part;
  Floats prepared;  // [rows][heads][kDims]
  int heads;
  float scale;
};

void main() {
  int number = int(gl_WorkGroupID.x);
  int row = int(gl_WorkGroupID.y);
  load_head(first_part, second_part, row, number, heads);
  for (int dim = int(gl_LocalInvocationIndex); dim < kDims; dim += kHeadInvocations) {
    precise float scaled = head[dim] * scale;
    prepared.at[(row * heads + number) * kDims + dim] = scaled;
  }
}
