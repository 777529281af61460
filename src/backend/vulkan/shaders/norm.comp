// RMS norm, or with biases a layer norm, of one run of a row's columns.

#version 460
#include "common.glsl"

layout(local_size_x_id = 0) in;  // The square of kSide.
layout(constant_id = 1) const int kSide = 8;

layout(push_constant, scalar) uniform Arguments {
  Rows inputs;
  Rows outputs;
  Floats weights;
  Address biases;
  int width;
  float epsilon;
};

shared float own_sums[kSide * kSide];
shared float side_sums[kSide];

float sum_of_all(float own) {
  int invocation = int(gl_LocalInvocationIndex);
  own_sums[invocation] = own;
  barrier();
  if (invocation < kSide) {
    precise float sum = 0.0;
    [[unroll]] for (int at = 0; at < kSide; ++at) sum += own_sums[at * kSide + invocation];
    side_sums[invocation] = sum;
  }
  barrier();
  precise float total = 0.0;
  [[unroll]] for (int at = 0; at < kSide; ++at) total += side_sums[at];
  return total;
}

void main() {
  Floats values = row_of(inputs, int(gl_WorkGroupID.y), int(gl_WorkGroupID.x) * width);
  Floats results = row_of(outputs, int(gl_WorkGroupID.y), int(gl_WorkGroupID.x) * width);
  int first = int(gl_LocalInvocationIndex);

  precise float mean = 0.0;
  if (biases != 0ul) {
    for (int at = first; at < width; at += kSide * kSide) mean += values.at[at];
    mean = sum_of_all(mean) / float(width);
  }
  precise float squares = 0.0;
  for (int at = first; at < width; at += kSide * kSide) {
    float value = values.at[at] - mean;
    squares = fma(value, value, squares);
  }
  precise float scale = inversesqrt(sum_of_all(squares) / float(width) + epsilon);
  for (int at = first; at < width; at += kSide * kSide) {
    precise float result = (values.at[at] - mean) * scale * weights.at[at];
    if (biases != 0ul) result += Floats(biases).at[at];
    results.at[at] = result;
  }
}
