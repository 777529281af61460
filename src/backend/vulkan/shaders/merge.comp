// Adds one query's segments from left to right, passing over those in which it saw nothing.

#version 460
#include "common.glsl"
#include "pages.glsl"
#include "head.glsl"
#include "trails.glsl"

layout(local_size_x = kHeadInvocations) in;

layout(push_constant, scalar) uniform Arguments {
  Rows outputs;
  Trails trails;
  Floats partials;
  Address sinks;
  int heads;
  int first_row;
};

void main() {
  int number = int(gl_WorkGroupID.x);
  int row = first_row + int(gl_WorkGroupID.y);
  Trail trail = trails.at[row];
  int first = (trail.first_partial * heads + number) * (kValueDims + 2);
  int step = trail.rows * heads * (kValueDims + 2);
  int end = first + trail.segments * step;

  float sink = sinks != 0ul ? Floats(sinks).at[number] : kLowest;
  float highest = sink;
  for (int at = first; at < end; at += step) highest = max(highest, partials.at[at + kValueDims]);

  for (int dim = int(gl_LocalInvocationIndex); dim < kValueDims; dim += kHeadInvocations) {
    precise float total = sinks != 0ul ? exp(sink - highest) : 0.0;
    precise float sum = 0.0;
    for (int at = first; at < end; at += step) {
      float own_total = partials.at[at + kValueDims + 1];
      if (own_total == 0.0) continue;
      float factor = exp(partials.at[at + kValueDims] - highest);
      total = fma(own_total, factor, total);
      sum = fma(partials.at[at + dim], factor, sum);
    }
    sum /= total;
    head[dim] = sum;
  }
  barrier();
  spread_outliers(0, kValueDims);
  int width = outputs.width / heads;
  for (int dim = int(gl_LocalInvocationIndex); dim < width; dim += kHeadInvocations) {
    row_of(outputs, row, number * width).at[dim] = head[dim];
  }
}
