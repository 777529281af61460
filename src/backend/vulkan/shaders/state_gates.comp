// For each head of a recurrent layer, side by side: its decay, and then the delta rule's strength or the scan's time step.

#version 460
#include "common.glsl"

layout(local_size_x = 64) in;

layout(push_constant, scalar) uniform Arguments {
  Rows times;
  Rows strengths;  // A scan has none.
  Rows gates;
  Floats rates;
  Floats time_biases;
  float least_step;
  float most_step;
};

// As max(x, 0) + 2 atanh(s), since a device's log is coarse near 1.
float softplus(float x) {
  float small = exp(-abs(x));
  float s = small / (small + 2.0);
  precise float series = 0.0;
  [[unroll]] for (int power = 15; power > 0; power -= 2) series = fma(series, s * s, 2.0 / float(power));
  return fma(series, s, max(x, 0.0));
}

void main() {
  int head = int(gl_GlobalInvocationID.x);
  int row = int(gl_WorkGroupID.y);
  if (head >= times.width) return;
  Floats own = row_of(gates, row, 2 * head);
  precise float time_step = clamp(softplus(row_of(times, row).at[head] + time_biases.at[head]), least_step, most_step);
  precise float decay = exp(rates.at[head] * time_step);
  own.at[0] = decay;
  own.at[1] = strengths.width == 0 ? time_step : activated(row_of(strengths, row).at[head], kSigmoid);
}
